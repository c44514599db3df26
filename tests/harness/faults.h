// Fixtures for the tests of failures, of isolation between users, and of untrusted peers.
#pragma once

#include <grp.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <csignal>
#include <fstream>

#include "base/codec.h"
#include "base/unix_channel.h"
#include "shm/messages/messages.h"
#include "tests/harness/tensor.h"

namespace huddle::harness {

inline constexpr uid_t kOtherUser = 65'534;

/// Makes this process run as another user, for good. It needs root.
inline void become(uid_t user) {
  ASSERT_TRUE(setgroups(0, nullptr) == 0 && setgid(user) == 0 && setuid(user) == 0);
}

/// A file that only this user may read.
class PrivateFile {
 public:
  explicit PrivateFile(const std::string& text) {
    std::ofstream(path()) << text;
    chmod(path().c_str(), 0600);
  }
  std::string path() const { return directory_ / "file"; }

 private:
  TempDir directory_;
};

/// Shrinks the rank's group, and replaces `self` with its place in the new group. Expects the new
/// group to work, and to consist of `survivors`, which are ranks of the old group.
inline void expect_shrink_to(Self& self, const std::vector<int>& survivors) {
  huddle_group* smaller = nullptr;
  ASSERT_OK(huddle_shrink(self.group, &smaller));
  EXPECT_OK(huddle_leave(self.group));
  const int before = self.rank;
  self = {huddle_rank(smaller), huddle_size(smaller), smaller};
  std::vector<int> everyone(static_cast<std::size_t>(self.size));
  ASSERT_OK(huddle_allgather(smaller, &before, everyone.data(), 1, HUDDLE_INT32, nullptr, nullptr));
  EXPECT_EQ(everyone, survivors);
  expect_working_sum(self, 300'000);
}

/// A client that speaks the daemon's protocol without libhuddle, and so can violate it.
class RawClient {
 public:
  explicit RawClient(const Daemon& daemon)
      : channel(Descriptor(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0))) {
    const UnixAddress address{daemon.socket()};
    EXPECT_EQ(::connect(channel.fd(), address.get(), address.size()), 0);
    greeting = ask(shm::Hello{});
  }

  void send(const shm::Request& request, std::span<const int> descriptors = {}) {
    channel.send(encode(request), descriptors, Clock::now() + kWaitTimeout);
  }
  shm::Reply receive() {
    std::optional<std::string> reply;
    EXPECT_TRUE(eventually([&] { return (reply = channel.receive()) || channel.ended(); }));
    return reply ? decode<shm::Reply>(*reply) : StatusError(HUDDLE_ERROR_SYSTEM, "no reply");
  }
  shm::Reply ask(const shm::Request& request) {
    send(request);
    return receive();
  }
  shm::NodeInfo node_info() { return std::get<shm::Welcome>(ask(shm::Listen{})).node; }

  UnixChannel channel;
  shm::Reply greeting;
};

inline std::string error_message(const shm::Reply& reply) {
  const auto* error = std::get_if<StatusError>(&reply);
  return error != nullptr ? error->message : "it was not refused";
}

inline bool is_hung_up_on(int socket) {
  return await(socket, POLLRDHUP, Clock::now() + kWaitTimeout);
}

}  // namespace huddle::harness
