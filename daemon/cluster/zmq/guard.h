#pragma once

#include <map>

#include "base/token.h"
#include "daemon/cluster/zmq/zmq_reader.h"

namespace huddle::daemon {

/// Watches the TCP connections under one ZeroMQ socket, and cuts those that could exhaust the
/// daemon. ZeroMQ limits the size of a frame, but buffers any number of frames of a message that
/// never ends. It also keeps a connection for ever after its handshake, even if a stranger has
/// opened it.
class ZmqGuard {
 public:
  struct Events {
    std::function<void()> on_handshake = [] {};
    std::function<void()> on_failed_attempt = [] {};
    /// A connection has ended. `was_peer` is true if a peer's message has come over it, and for
    /// every connection that this end made.
    std::function<void(bool was_peer)> on_end;
    /// See Interconnect::Owner.
    std::function<void(const Token&)> on_close_by = [](const Token& /*node*/) {};
  };

  /// Create it before the socket binds or connects. It must not outlive the socket.
  ZmqGuard(EventLoop& loop, zmq::context_t& context, zmq::socket_t& socket, Events events);
  ZmqGuard(const ZmqGuard&) = delete;
  ~ZmqGuard();

  /// The frame was the last of a valid message from a daemon. `sender` is zero if this node does
  /// not know that daemon yet.
  void note_peer_message(zmq::message_t& frame, const Token& sender);

 private:
  struct Connection {
    /// When it was opened, in the event loop's running time.
    Time since;
    /// How many of its bytes have turned out to be peers' messages.
    std::uint64_t message_bytes = 0;
    bool is_peer = false;
    Token sender;
    /// A duplicate of ZeroMQ's descriptor, made once the sender is known. ZeroMQ does not say how a
    /// connection has ended, but this socket's TCP state does.
    Descriptor copy;
  };

  void on_event(const zmq::message_t& frame);
  void inspect_connections();
  /// The result is empty if the connection has ended.
  Descriptor duplicate(int fd);
  void cut(int fd);

  EventLoop& loop_;
  zmq::socket_t& socket_;
  zmq::socket_t monitor_;
  const Events events_;
  std::map<int, Connection> connections_;
  std::size_t strangers_ = 0;
  ZmqReader reader_;
  Timer inspect_timer_;
};

}  // namespace huddle::daemon
