#include "daemon/net/connect/handshake.h"

#include <sys/epoll.h>

namespace huddle::daemon {

Handshake::Handshake(EventLoop& loop, std::unique_ptr<TcpStream> stream, const LinkHello& own,
                     LinkOwner& owner, std::chrono::milliseconds limit, Events events)
    : owner_(owner),
      dialled_(own.to != Token()),
      events_(std::move(events)),
      stream_(std::move(stream)),
      limit_(loop, limit,
             [this, limit] {
               const std::string reason = "no answer in " + in_seconds(limit.count());
               std::exchange(events_, {}).failed(StatusError(HUDDLE_ERROR_DAEMON_LOST, reason));
             }),
      own_{own} {
  watch_.emplace(loop, stream_->fd(), dialled_ ? EPOLLOUT : EPOLLIN,
                 [this](std::uint32_t) { on_ready(); });
}

void Handshake::on_ready() {
  try {
    if (!advance()) return;
  } catch (const StatusError& error) {
    std::exchange(events_, {}).failed(error);
    return;
  }
  watch_.reset();
  std::exchange(events_, {})
      .succeeded({theirs_.hello.from, own_.offer, theirs_.offer, std::move(stream_)});
}

bool Handshake::advance() {
  watch_->set_events(EPOLLIN);
  if (!stream_->establish()) return false;
  if (dialled_ && !std::exchange(has_greeted_, true)) {
    own_.offer = events_.offer(*stream_, {});
    send_greeting(sizeof own_);
  }
  if (read_ < sizeof(LinkHello)) {
    if (!read_up_to(sizeof(LinkHello))) return false;
    check_their_hello();
  }
  if (!read_up_to(sizeof theirs_)) return false;
  if (dialled_) return true;

  own_.hello.to = theirs_.hello.from;
  if (const auto info = owner_.dial_info_for(own_.hello.to)) {
    own_.hello.credential = info->credential;
  }
  own_.offer = events_.offer(*stream_, theirs_.offer);
  send_greeting(sizeof own_);
  return true;
}

bool Handshake::read_up_to(std::size_t bytes) {
  const iovec rest{reinterpret_cast<char*>(&theirs_) + read_, bytes - read_};
  const auto more = stream_->read({&rest, 1});
  if (!more) throw StatusError(HUDDLE_ERROR_DAEMON_LOST, "it closed the connection");
  if (theirs_.hello.magic != LinkHello::kMagic) {
    throw StatusError(HUDDLE_ERROR_DAEMON_LOST, "it is not huddled");
  }
  return (read_ += *more) == bytes;
}

void Handshake::send_greeting(std::size_t bytes) {
  const iovec whole{&own_, bytes};
  // A new connection always has room for this much.
  if (stream_->write({&whole, 1}) != bytes || !stream_->flush()) {
    throw StatusError(HUDDLE_ERROR_DAEMON_LOST, "it takes no data");
  }
}

void Handshake::check_their_hello() {
  const LinkHello& hello = theirs_.hello;
  const bool is_for_this_node = hello.to == own_.hello.from;
  const bool is_misplaced = !is_for_this_node || (dialled_ && hello.from != own_.hello.to);
  if (hello.protocol == kPeerProtocol && !is_misplaced &&
      owner_.authenticate(hello.from, hello.credential)) {
    return;
  }
  if (!dialled_) {
    // Every caller is told this daemon's version, but its id only if the caller already knew it.
    own_.hello = {.from = is_for_this_node ? hello.to : Token(), .to = hello.from};
    send_greeting(sizeof(LinkHello));
  }
  if (hello.protocol != kPeerProtocol) {
    throw StatusError(HUDDLE_ERROR_VERSION, concat("it speaks peer protocol ", hello.protocol,
                                                   ", but this daemon speaks ", kPeerProtocol));
  }
  throw StatusError(HUDDLE_ERROR_DAEMON_LOST,
                    is_misplaced ? "another daemon has taken the address"
                    : dialled_   ? "it does not know this node, or has not proved who it is"
                                 : "it is no node that has shared a group with this one");
}

}  // namespace huddle::daemon
