#include "daemon/clients/client.h"

#include <sys/epoll.h>
#include <sys/syscall.h>

#include "daemon/log.h"
#include "shm/codec.h"

namespace huddle::daemon {
namespace {

using shm::concat;
using shm::Error;

/// libhuddle's segments grow geometrically, so it needs a few dozen at most.
constexpr std::size_t kMaxSegments = 1024;
/// More than a socket's buffer holds, so one turn reaches all that was sent before it began.
constexpr int kMaxRequestsPerTurn = 2048;
/// SO_PEERPIDFD, since Linux 6.5. Unlike a pid, it works across PID namespaces.
constexpr int kPeerPidfd = 77;

}  // namespace

Client::Client(EventLoop& loop, Cluster& cluster, Groups& groups, shm::Descriptor socket,
               std::function<void()> on_gone)
    : cluster_(cluster),
      groups_(groups),
      channel_(std::move(socket)),
      socket_watch_(loop, channel_.fd(), EPOLLIN, [this](std::uint32_t) { read_requests(); }),
      resume_(loop, [this] { read_requests(); }),
      gone_(loop, std::move(on_gone)) {
  socklen_t size = sizeof credentials_;
  if (getsockopt(channel_.fd(), SOL_SOCKET, SO_PEERCRED, &credentials_, &size) != 0) {
    throw shm::system_error("cannot identify a client");
  }
  watch_process(loop);
}

// The group lets go of the rank's buffers before the socket closes, which the rank relies on.
Client::~Client() {
  if (group_ != nullptr) group_->depart(*this, left_);
}

// The socket outlives the process if a child has inherited it.
void Client::watch_process(EventLoop& loop) {
  int fd = -1;
  socklen_t size = sizeof fd;
  if (getsockopt(channel_.fd(), SOL_SOCKET, kPeerPidfd, &fd, &size) != 0) {
    fd = static_cast<int>(syscall(SYS_pidfd_open, credentials_.pid, 0));
  }
  process_.reset(fd);
  if (!process_) return;
  process_watch_.emplace(loop, fd, EPOLLIN, [this](std::uint32_t) {
    read_requests();
    close();
  });
}

void Client::read_requests() {
  try {
    for (int i = 0; i < kMaxRequestsPerTurn; ++i) {
      if (closing_) return;
      const auto message = channel_.receive();
      if (!message) {
        if (channel_.ended()) close();
        return;
      }
      const auto request = shm::decode<shm::Request>(*message);
      if (!greeted_ && !std::holds_alternative<shm::Hello>(request)) {
        throw Error(HUDDLE_ERROR_VERSION, "a client must first say hello");
      }
      std::visit([this](const auto& content) { on(content); }, request);
    }
    resume_.set_after({});
  } catch (const Error& error) {
    log::warn("refused pid ", credentials_.pid, ": ", error.message);
    reply(error);
    close();
  }
}

void Client::on(const shm::Hello& hello) {
  if (hello.protocol != shm::kClientProtocol) {
    throw Error(HUDDLE_ERROR_VERSION,
                concat("libhuddle is ", shm::quote(hello.release.substr(0, 32)), " (protocol ",
                       hello.protocol, "), but huddled is ", shm::quote(shm::kRelease),
                       " (protocol ", shm::kClientProtocol, ")"));
  }
  greeted_ = true;
  reply(shm::Welcome{cluster_.card()});
}

void Client::on(const shm::Listen& listen) {
  reply(shm::Welcome{cluster_.announce(listen.interfaces)});
}

void Client::on(const shm::Attach& attach) {
  if (group_ != nullptr) throw Error(HUDDLE_ERROR_ARGUMENT, "a connection serves only one group");
  group_ = &groups_.attach(*this, attach, credentials_.uid);
}

void Client::on(const shm::AddSegment& add) {
  const shm::Descriptor memfd = channel_.take_descriptor();
  if (segments_.size() == kMaxSegments) {
    throw Error(HUDDLE_ERROR_QUOTA, concat("a rank may share only ", kMaxSegments, " segments"));
  }
  try {
    // The kernel drops a descriptor that the receiver has no room for.
    if (!memfd) throw shm::system_error("cannot receive its segment", EMFILE);
    segments_[add.id] = std::make_shared<const shm::Mapping>(memfd);
  } catch (const Error& error) {
    segments_[add.id] = error;
  }
}

void Client::on(const shm::Leave& leave) {
  left_ = leave;
  close();
}

std::shared_ptr<const shm::Mapping> Client::segment(std::uint64_t id) {
  auto found = segments_.find(id);
  if (found == segments_.end() || std::holds_alternative<Error>(found->second)) {
    // The rank sent it before it posted the call, so if it exists it is in the socket.
    read_requests();
    found = segments_.find(id);
  }
  if (found == segments_.end()) throw Error(HUDDLE_ERROR_ARGUMENT, "its segment is not shared");
  if (const auto* error = std::get_if<Error>(&found->second)) throw Error(*error);
  return std::get<0>(found->second);
}

void Client::reply(const shm::Reply& message, std::span<const int> descriptors) {
  // Replies are few and small. A client with no room for one is not reading.
  if (!channel_.send(shm::encode(message), descriptors, Time())) close();
}

// Later, from the loop, because the client's group may be on the stack.
void Client::close() {
  if (!std::exchange(closing_, true)) gone_.set(Time());
}

}  // namespace huddle::daemon
