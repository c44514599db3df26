// A floor: two ranks swap segments over one loopback connection that they poll, and add them up.
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <fstream>

#include "bench/timers/library.h"
#include "kernels/fold.h"
#include "shm/clock.h"
#include "shm/descriptor.h"

namespace huddle::bench {
namespace {

shm::Descriptor connect_pair(const Assignment& assignment) {
  shm::Descriptor socket(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), "cannot open a socket");
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  socklen_t size = sizeof address;
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  const std::string path = assignment.directory + "/port";
  if (assignment.rank == 0) {
    if (bind(socket.get(), generic, size) != 0 || listen(socket.get(), 1) != 0 ||
        getsockname(socket.get(), generic, &size) != 0) {
      throw shm::system_error("cannot listen");
    }
    std::ofstream(path + ".new") << address.sin_port;
    std::filesystem::rename(path + ".new", path);
    return {accept(socket.get(), nullptr, nullptr), "cannot accept"};
  }
  const shm::Time deadline = shm::Clock::now() + std::chrono::minutes(1);
  for (shm::Backoff backoff; !(std::ifstream(path) >> address.sin_port);) {
    if (!backoff.pause(deadline)) throw std::runtime_error("rank 0 has not started");
  }
  if (connect(socket.get(), generic, size) != 0) throw shm::system_error("cannot connect");
  return socket;
}

class SocketFloor : public Library {
 public:
  explicit SocketFloor(const Assignment& assignment) : socket_(connect_pair(assignment)) {
    const int on = 1;
    setsockopt(socket_.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  }

  std::string version() const override { return "a bare socket loop"; }

  void allreduce(std::span<float> values) override {
    const std::span<std::byte> bytes = std::as_writable_bytes(values);
    for (std::size_t at = 0; at < bytes.size(); at += theirs_.size()) {
      const auto segment = bytes.subspan(at, std::min(theirs_.size(), bytes.size() - at));
      trade(segment);
      const std::array<const std::byte*, 2> sources{segment.data(), theirs_.data()};
      const std::array results{segment.data()};
      kernels::run({.sources = sources, .destinations = results}, 0,
                   segment.size() / sizeof(float));
    }
  }

  void barrier() override { trade(std::array{std::byte{}}); }

 private:
  static std::size_t moved(ssize_t result) {
    if (result > 0) return static_cast<std::size_t>(result);
    if (result < 0 && errno == EAGAIN) return 0;
    throw std::runtime_error("the other rank has gone");
  }

  void trade(std::span<const std::byte> own) {
    const int fd = socket_.get();
    for (std::size_t sent = 0, received = 0; sent < own.size() || received < own.size();) {
      if (sent < own.size()) {
        sent += moved(send(fd, &own[sent], own.size() - sent, MSG_DONTWAIT | MSG_NOSIGNAL));
      }
      if (received < own.size()) {
        received += moved(recv(fd, &theirs_[received], own.size() - received, MSG_DONTWAIT));
      }
    }
  }

  const shm::Descriptor socket_;
  std::vector<std::byte> theirs_ = std::vector<std::byte>(256 << 10);
};

}  // namespace

std::unique_ptr<Library> join(const Assignment& assignment) {
  return std::make_unique<SocketFloor>(assignment);
}

}  // namespace huddle::bench
