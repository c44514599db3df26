#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "daemon/loop/event_loop.h"
#include "daemon/transport/frame.h"
#include "daemon/transport/tcp.h"

namespace huddle::daemon {

/// The first bytes in each direction of a link. The layout is the same in every protocol.
struct LinkHello {
  static constexpr std::uint32_t kMagic = 0x4c445548;  // "HUDL"

  std::uint32_t magic = kMagic;
  std::uint32_t protocol = kPeerProtocol;
  shm::Token from;
  shm::Token to;
};

/// Exchanges hellos on a new connection, within a time limit. The end that dialled speaks first.
class Handshake {
 public:
  /// Exactly one is called, from the loop, and may destroy the handshake.
  struct Outcome {
    std::function<void(const shm::Token& peer, std::unique_ptr<TcpStream>)> succeeded;
    std::function<void(const shm::Error&)> failed;
  };

  /// `dialled` is the node that should answer, or nothing for an accepted connection.
  Handshake(EventLoop& loop, shm::Descriptor socket, const shm::Token& self,
            std::optional<shm::Token> dialled, Outcome outcome);

 private:
  void on_ready();
  bool advance();
  void say_hello(const shm::Token& to);
  void check_theirs() const;

  const shm::Token self_;
  const std::optional<shm::Token> dialled_;
  Outcome outcome_;
  std::unique_ptr<TcpStream> stream_;
  std::optional<Watch> watch_;
  Timer limit_;
  bool said_hello_ = false;
  LinkHello theirs_;
  std::size_t read_ = 0;
};

}  // namespace huddle::daemon
