#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string_view>

#include "daemon/net/link_owner.h"
#include "daemon/net/transport.h"

namespace huddle::daemon {

/// Carries control messages to one peer, in order. They wait until it has connected.
class ControlChannel {
 public:
  virtual ~ControlChannel() = default;

  virtual void send(std::string_view message) = 0;
  /// Whether something that could be a daemon has ever answered.
  virtual bool reached() const = 0;
  /// Calls `on_refusal`, from the loop, if the peer's machine says that nothing listens there any
  /// more. It must not destroy the line.
  virtual void probe(std::function<void()> on_refusal) = 0;
};

/// The control plane and the data plane, as the cluster sees them. The daemon's are sockets.
class Fabric : public Transport {
 public:
  class Owner : public LinkOwner {
   public:
    /// Takes any bytes, and returns their sender. That is zero for a daemon that this node does not
    /// know yet, and nothing if they are not a daemon's message to this node.
    virtual std::optional<Token> on_message(std::string_view bytes) = 0;
    /// The node's own end has closed the connection that its messages came by. A reset does not
    /// count, since a firewall can cause that.
    virtual void on_close_by(const Token& node) = 0;

   protected:
    ~Owner() = default;
  };

  /// Comes before all the rest, and may be repeated with the same owner. Returns the port.
  virtual std::uint16_t listen(const ListenAddresses& where, Owner& owner) = 0;

  /// `on_disconnect` is called if the connection drops, after which the line carries nothing. It
  /// must not destroy the line.
  virtual std::unique_ptr<ControlChannel> connect(const Endpoint& endpoint,
                                                  std::function<void()> on_disconnect) = 0;

  virtual void open_link(const Token& node) = 0;
  virtual void close_link(const Token& node) = 0;
  virtual bool has_link(const Token& node) const = 0;
  /// Over the present link.
  virtual Traffic traffic_with(const Token& node) const = 0;

 protected:
  ~Fabric() = default;
};

}  // namespace huddle::daemon
