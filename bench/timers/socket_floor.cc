// The socket floor: a minimal allreduce that shows how fast loopback TCP can be. Two ranks exchange
// segments over one connection that they busy-poll, and add them up.
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <fstream>

#include "base/clock.h"
#include "base/descriptor.h"
#include "bench/timers/library.h"
#include "kernels/fold.h"

namespace huddle::bench {
namespace {

Descriptor connect_pair(const Assignment& assignment) {
  Descriptor socket(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), "cannot open a socket");
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  socklen_t size = sizeof address;
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  const std::string path = assignment.directory + "/port";
  if (assignment.rank == 0) {
    if (bind(socket.get(), generic, size) != 0 || listen(socket.get(), 1) != 0 ||
        getsockname(socket.get(), generic, &size) != 0) {
      throw system_error("cannot listen");
    }
    std::ofstream(path + ".new") << address.sin_port;
    std::filesystem::rename(path + ".new", path);
    return {accept(socket.get(), nullptr, nullptr), "cannot accept"};
  }
  const Time deadline = Clock::now() + std::chrono::minutes(1);
  for (Backoff backoff; !(std::ifstream(path) >> address.sin_port);) {
    if (!backoff.pause(deadline)) throw std::runtime_error("rank 0 has not started");
  }
  if (connect(socket.get(), generic, size) != 0) throw system_error("cannot connect");
  return socket;
}

class SocketFloor : public AllreduceLibrary {
 public:
  explicit SocketFloor(const Assignment& assignment)
      : rank_(static_cast<std::size_t>(assignment.rank)), socket_(connect_pair(assignment)) {
    const int on = 1;
    setsockopt(socket_.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  }

  std::string version() const override { return "a bare socket loop"; }

  void allreduce(std::span<float> values) override {
    const std::span<std::byte> bytes = std::as_writable_bytes(values);
    if (bytes.size() <= kSegment / 2) {
      send_and_receive(bytes, std::span(received_).first(bytes.size()));
      add_received(bytes);
      return;
    }
    // Each rank sums one half.
    const auto own = bytes.subspan(rank_ * bytes.size() / 2, bytes.size() / 2);
    const auto other = bytes.subspan((1 - rank_) * bytes.size() / 2, bytes.size() / 2);
    for (std::size_t at = 0; at < own.size(); at += kSegment) {
      const std::size_t size = std::min(kSegment, own.size() - at);
      send_and_receive(other.subspan(at, size), std::span(received_).first(size));
      add_received(own.subspan(at, size));
      send_and_receive(own.subspan(at, size), other.subspan(at, size));
    }
  }

  void barrier() override {
    send_and_receive(std::array{std::byte{}}, std::span(received_).first(1));
  }

 private:
  static constexpr std::size_t kSegment = 512 << 10;

  static std::size_t bytes_transferred(ssize_t result) {
    if (result > 0) return static_cast<std::size_t>(result);
    if (result < 0 && errno == EAGAIN) return 0;
    throw std::runtime_error("the other rank has gone");
  }

  void add_received(std::span<std::byte> own) {
    const std::array<const std::byte*, 2> sources{own.data(), received_.data()};
    const std::array results{own.data()};
    kernels::run({.sources = sources, .destinations = results}, 0, own.size() / sizeof(float));
  }

  void send_and_receive(std::span<const std::byte> out, std::span<std::byte> in) {
    const int fd = socket_.get();
    while (!out.empty() || !in.empty()) {
      if (!out.empty()) {
        out = out.subspan(
            bytes_transferred(send(fd, out.data(), out.size(), MSG_DONTWAIT | MSG_NOSIGNAL)));
      }
      // Poll before calling recv, because recv takes a socket lock that the arriving data also
      // needs.
      pollfd input{fd, POLLIN, 0};
      if (!in.empty() && poll(&input, 1, 0) > 0) {
        in = in.subspan(bytes_transferred(recv(fd, in.data(), in.size(), MSG_DONTWAIT)));
      }
    }
  }

  const std::size_t rank_;
  const Descriptor socket_;
  std::vector<std::byte> received_ = std::vector<std::byte>(kSegment);
};

}  // namespace

std::unique_ptr<Library> join(const Assignment& assignment) {
  return std::make_unique<SocketFloor>(assignment);
}

}  // namespace huddle::bench
