#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "daemon/net/fabric/address.h"
#include "daemon/net/link/connection.h"
#include "daemon/net/link_owner.h"
#include "daemon/net/tcp/tcp.h"
#include "daemon/runtime/event_loop.h"

namespace huddle::daemon {

/// The first bytes in each direction of a connection. The layout is the same in every protocol
/// version.
struct LinkHello {
  static constexpr std::uint32_t kMagic = 0x4c445548;  // "HUDL"

  std::uint32_t magic = kMagic;
  std::uint32_t protocol = kPeerProtocol;
  Token from;
  Token to;
  /// The end that accepted shows its credential only to a node that has shown its own.
  NodeCredential credential{};
};

/// Follows the hello of a node that has proved who it is.
struct LinkOffer {
  /// The end that dials chooses it.
  Slot slot;
  std::array<std::uint8_t, 5> padding{};
  /// Set if the slot is for libfabric. The TCP connection then carries nothing more, and serves to
  /// tell each end when the other has closed.
  FabricAddress fabric;
};

static_assert(std::has_unique_object_representations_v<LinkOffer>);

/// Exchanges hellos and offers on a new connection, within a time limit. The end that dialled
/// speaks first. Each end proves which node it is.
class Handshake {
 public:
  struct Result {
    Token node;
    LinkOffer own;
    LinkOffer theirs;
    std::unique_ptr<TcpStream> stream;
  };

  struct Events {
    /// Makes this end's offer, once the connection has its addresses. `theirs` is empty at the end
    /// that dialled. It may throw.
    std::function<LinkOffer(const TcpStream& stream, const LinkOffer& theirs)> offer;
    /// The loop calls exactly one of these two, which may destroy the handshake.
    std::function<void(Result)> succeeded;
    std::function<void(const StatusError&)> failed;
  };

  /// For an accepted connection, leave `own.to` empty. `owner` checks the other end's credential.
  Handshake(EventLoop& loop, std::unique_ptr<TcpStream> stream, const LinkHello& own,
            LinkOwner& owner, std::chrono::milliseconds limit, Events events);

 private:
  struct Greeting {
    LinkHello hello;
    LinkOffer offer;
  };

  void on_ready();
  bool advance();
  /// Returns whether the first `bytes` of their greeting have arrived.
  bool read_up_to(std::size_t bytes);
  void send_greeting(std::size_t bytes);
  void check_their_hello();

  LinkOwner& owner_;
  const bool dialled_;
  Events events_;
  std::unique_ptr<TcpStream> stream_;
  std::optional<Watch> watch_;
  Countdown limit_;
  Greeting own_;
  bool has_greeted_ = false;
  Greeting theirs_;
  std::size_t read_ = 0;
};

}  // namespace huddle::daemon
