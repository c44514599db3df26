#include "daemon/transport/handshake.h"

#include <sys/epoll.h>

namespace huddle::daemon {

using shm::concat;
using shm::Error;

Handshake::Handshake(EventLoop& loop, shm::Descriptor socket, const shm::Token& self,
                     std::optional<shm::Token> dialled, Outcome outcome)
    : self_(self),
      dialled_(dialled),
      outcome_(std::move(outcome)),
      stream_(std::make_unique<TcpStream>(std::move(socket))),
      limit_(loop, [this] {
        std::exchange(outcome_, {}).failed(Error(HUDDLE_ERROR_DAEMON_LOST, "no answer in 10 s"));
      }) {
  watch_.emplace(loop, stream_->fd(), dialled ? EPOLLOUT : EPOLLIN,
                 [this](std::uint32_t) { on_ready(); });
  limit_.set_after(std::chrono::seconds(10));
}

void Handshake::on_ready() {
  try {
    if (!advance()) return;
  } catch (const Error& error) {
    std::exchange(outcome_, {}).failed(error);
    return;
  }
  watch_.reset();
  const shm::Token peer = theirs_.from;
  std::exchange(outcome_, {}).succeeded(peer, std::move(stream_));
}

bool Handshake::advance() {
  if (dialled_ && !said_hello_) {
    say_hello(*dialled_);
    watch_->set_events(EPOLLIN);
  }
  const iovec rest{reinterpret_cast<char*>(&theirs_) + read_, sizeof theirs_ - read_};
  const auto bytes = stream_->read({&rest, 1});
  if (!bytes) throw Error(HUDDLE_ERROR_DAEMON_LOST, "it closed the connection");
  read_ += *bytes;
  if (theirs_.magic != LinkHello::kMagic)
    throw Error(HUDDLE_ERROR_DAEMON_LOST, "it is not huddled");
  if (read_ < sizeof theirs_) return false;

  // Any daemon is told this one's version, but only one that knows this node's id is told that.
  if (!dialled_) say_hello(theirs_.from);
  check_theirs();
  return true;
}

void Handshake::say_hello(const shm::Token& to) {
  LinkHello hello{.from = dialled_ || theirs_.to == self_ ? self_ : shm::Token(), .to = to};
  const iovec whole{&hello, sizeof hello};
  // A new connection always has room for this much.
  if (stream_->write({&whole, 1}) != sizeof hello) {
    throw Error(HUDDLE_ERROR_DAEMON_LOST, "it takes no data");
  }
  said_hello_ = true;
}

void Handshake::check_theirs() const {
  if (theirs_.protocol != kPeerProtocol) {
    throw Error(HUDDLE_ERROR_VERSION, concat("it speaks peer protocol ", theirs_.protocol,
                                             ", but this daemon speaks ", kPeerProtocol));
  }
  if (theirs_.to != self_ || (dialled_ && theirs_.from != *dialled_)) {
    throw Error(HUDDLE_ERROR_DAEMON_LOST, "another daemon has taken the address");
  }
}

}  // namespace huddle::daemon
