#pragma once

#include <map>

#include "base/token.h"
#include "daemon/cluster/zmq/zmq_reader.h"

namespace huddle::daemon {

/// Watches the TCP connections under one ZeroMQ socket, and cuts those that ZeroMQ would put up
/// with. It bounds a frame, but it holds any number of the frames of a message that never ends. And
/// it keeps a connection for good once that has shaken hands.
class ZmqGuard {
 public:
  struct Events {
    std::function<void()> on_handshake = [] {};
    /// `was_peer` is true for every connection that this end made, or failed to make.
    std::function<void(bool was_peer)> on_end;
    /// As in Fabric::Owner.
    std::function<void(const Token&)> on_close_by = [](const Token& /*node*/) {};
  };

  /// Before the socket binds or connects. It must not outlive the socket.
  ZmqGuard(EventLoop& loop, zmq::context_t& context, zmq::socket_t& socket, Events events);
  ZmqGuard(const ZmqGuard&) = delete;
  ~ZmqGuard();

  /// The last frame of a message has been read, and it was a peer's. `sender` is zero if that
  /// peer is not known yet.
  void note_peer_message(zmq::message_t& frame, const Token& sender);

 private:
  struct Connection {
    /// In running time.
    Time since;
    /// The bytes that have turned out to be peers' messages.
    std::uint64_t message_bytes = 0;
    bool is_peer = false;
    Token sender;
    /// Once the sender is known. ZeroMQ does not say how a connection has ended, but this does.
    Descriptor copy;
  };

  void on_event(const zmq::message_t& frame);
  void inspect_connections();
  /// Empty if the connection has ended.
  Descriptor duplicate(int fd);
  void cut(int fd);

  EventLoop& loop_;
  zmq::socket_t& socket_;
  zmq::socket_t monitor_;
  const Events events_;
  std::map<int, Connection> connections_;
  std::size_t strangers_ = 0;
  int failed_attempts_ = 0;
  ZmqReader reader_;
  Timer inspect_timer_;
};

}  // namespace huddle::daemon
