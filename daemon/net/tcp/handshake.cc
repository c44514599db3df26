#include "daemon/net/tcp/handshake.h"

#include <sys/epoll.h>

namespace huddle::daemon {

Handshake::Handshake(EventLoop& loop, std::unique_ptr<TcpStream> stream, const LinkHello& own,
                     LinkOwner& owner, std::chrono::milliseconds limit, Outcome outcome)
    : owner_(owner),
      own_(own),
      dialled_(own.to != Token()),
      outcome_(std::move(outcome)),
      stream_(std::move(stream)),
      limit_(loop, limit, [this, limit] {
        const std::string reason = "no answer in " + in_seconds(limit.count());
        std::exchange(outcome_, {}).failed(StatusError(HUDDLE_ERROR_DAEMON_LOST, reason));
      }) {
  watch_.emplace(loop, stream_->fd(), dialled_ ? EPOLLOUT : EPOLLIN,
                 [this](std::uint32_t) { on_ready(); });
}

void Handshake::on_ready() {
  try {
    if (!advance()) return;
  } catch (const StatusError& error) {
    std::exchange(outcome_, {}).failed(error);
    return;
  }
  watch_.reset();
  const LinkHello theirs = theirs_;
  std::exchange(outcome_, {}).succeeded(theirs, std::move(stream_));
}

bool Handshake::advance() {
  watch_->set_events(EPOLLIN);
  if (!stream_->establish()) return false;
  if (dialled_ && !sent_hello_) send_hello(own_);

  const iovec rest{reinterpret_cast<char*>(&theirs_) + read_, sizeof theirs_ - read_};
  const auto bytes = stream_->read({&rest, 1});
  if (!bytes) throw StatusError(HUDDLE_ERROR_DAEMON_LOST, "it closed the connection");
  read_ += *bytes;
  if (theirs_.magic != LinkHello::kMagic) {
    throw StatusError(HUDDLE_ERROR_DAEMON_LOST, "it is not huddled");
  }
  if (read_ < sizeof theirs_) return false;

  const bool is_genuine = theirs_.protocol == kPeerProtocol && theirs_.to == own_.from &&
                          owner_.authenticate(theirs_.from, theirs_.credential);
  if (!dialled_) answer(is_genuine);
  check_theirs(is_genuine);
  return true;
}

// Every caller is told this daemon's version, but its id only if the caller already knew it.
void Handshake::answer(bool is_genuine) {
  LinkHello hello{.from = theirs_.to == own_.from ? own_.from : Token(), .to = theirs_.from};
  if (const auto info = is_genuine ? owner_.dial_info_for(theirs_.from) : std::nullopt) {
    hello.credential = info->credential;
  }
  send_hello(hello);
}

void Handshake::send_hello(LinkHello hello) {
  const iovec whole{&hello, sizeof hello};
  // A new connection always has room for this much.
  if (stream_->write({&whole, 1}) != sizeof hello || !stream_->flush()) {
    throw StatusError(HUDDLE_ERROR_DAEMON_LOST, "it takes no data");
  }
  sent_hello_ = true;
}

void Handshake::check_theirs(bool is_genuine) const {
  if (theirs_.protocol != kPeerProtocol) {
    throw StatusError(HUDDLE_ERROR_VERSION, concat("it speaks peer protocol ", theirs_.protocol,
                                                   ", but this daemon speaks ", kPeerProtocol));
  }
  if (theirs_.to != own_.from || (dialled_ && theirs_.from != own_.to)) {
    throw StatusError(HUDDLE_ERROR_DAEMON_LOST, "another daemon has taken the address");
  }
  if (!is_genuine) {
    throw StatusError(HUDDLE_ERROR_DAEMON_LOST,
                      dialled_ ? "it does not know this node, or has not proved who it is"
                               : "it is no node that has shared a group with this one");
  }
}

}  // namespace huddle::daemon
