#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "daemon/net/link_owner.h"
#include "daemon/net/tcp/tcp.h"
#include "daemon/runtime/event_loop.h"

namespace huddle::daemon {

/// The first bytes in each direction of a link. The layout is the same in every protocol version.
struct LinkHello {
  static constexpr std::uint32_t kMagic = 0x4c445548;  // "HUDL"

  std::uint32_t magic = kMagic;
  std::uint32_t protocol = kPeerProtocol;
  Token from;
  Token to;
  /// The end that accepted shows its credential only to a node that has shown its own.
  NodeCredential credential{};
};

/// Exchanges hellos on a new connection, within a time limit. The end that dialled speaks first.
/// Each end proves which node it is.
class Handshake {
 public:
  /// The loop calls exactly one of these, which may destroy the handshake.
  struct Outcome {
    std::function<void(const LinkHello& theirs, std::unique_ptr<TcpStream>)> succeeded;
    std::function<void(const StatusError&)> failed;
  };

  /// For an accepted connection, leave `own.to` empty. `owner` checks the other end's credential.
  Handshake(EventLoop& loop, std::unique_ptr<TcpStream> stream, const LinkHello& own,
            LinkOwner& owner, std::chrono::milliseconds limit, Outcome outcome);

 private:
  void on_ready();
  bool advance();
  void send_hello(LinkHello hello);
  void answer(bool is_genuine);
  void check_theirs(bool is_genuine) const;

  LinkOwner& owner_;
  const LinkHello own_;
  const bool dialled_;
  Outcome outcome_;
  std::unique_ptr<TcpStream> stream_;
  std::optional<Watch> watch_;
  Countdown limit_;
  bool sent_hello_ = false;
  LinkHello theirs_;
  std::size_t read_ = 0;
};

}  // namespace huddle::daemon
