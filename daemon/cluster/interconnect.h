#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string_view>

#include "daemon/net/link_owner.h"
#include "daemon/net/transport.h"
#include "shm/messages/status.h"

namespace huddle::daemon {

/// Carries control messages to one peer. It reconnects whenever its connection breaks, and the
/// messages that were under way are lost.
class ControlChannel {
 public:
  /// These are called from the event loop, and must not destroy the channel.
  struct Events {
    /// There is a new connection.
    std::function<void()> on_connected;
    /// The first few attempts to connect have all been refused.
    std::function<void()> on_unreachable;
  };

  virtual ~ControlChannel() = default;

  /// Drops the message if there is no connection.
  virtual void send(std::string_view message) = 0;
  /// Gives the channel more addresses to fall back on, after those that it has.
  virtual void set_endpoints(const std::vector<Endpoint>& endpoints) = 0;
  virtual bool is_connected() const = 0;
  /// Whether something that could be a daemon has ever answered.
  virtual bool reached() const = 0;
  /// Tries the peer's port, and calls `on_refusal` from the event loop if its machine says that
  /// nothing listens there any more. The callback must not destroy the channel.
  virtual void probe(std::function<void()> on_refusal) = 0;
};

/// The network as the cluster sees it: control channels, and links for frames. The daemon
/// implements it with sockets, and the simulation in memory.
class Interconnect {
 public:
  class Owner : public LinkOwner {
   public:
    /// Takes untrusted bytes, and returns the id of their sender. The id is zero for a daemon that
    /// this node does not know yet. There is none if the bytes are not a daemon's message to this
    /// node.
    virtual std::optional<Token> on_message(std::string_view bytes) = 0;
    /// The node's own end has closed the connection that its messages came by. A reset does not
    /// count, because a firewall can cause one.
    virtual void on_close_by(const Token& node) = 0;

   protected:
    ~Owner() = default;
  };

  /// Returns the control port. Call it before anything else. It may be called again, with the same
  /// owner.
  virtual std::uint16_t listen(const ListenAddresses& where, Owner& owner) = 0;

  /// The channel starts with the first address, and moves on to the next while it has no
  /// connection.
  virtual std::unique_ptr<ControlChannel> connect(const std::vector<Endpoint>& endpoints,
                                                  ControlChannel::Events events) = 0;

  virtual Transport& transport() = 0;
  /// The first call may take a second, to load libfabric.
  virtual shm::TransportStatus transport_status() = 0;

  /// Opens the link if need be, and asks its other end to acknowledge what it has received.
  virtual void ping_link(const Token& node) = 0;
  /// Drops the link with all of its frames. No group may still use it.
  virtual void close_link(const Token& node) = 0;
  virtual LinkState link_state(const Token& node) const = 0;
  virtual std::vector<shm::PathStatus> link_paths(const Token& node) const = 0;
  /// Whether some frame with this token has yet to be acknowledged.
  virtual bool has_unacknowledged(const Token& node, const RouteToken& route_token) const = 0;

 protected:
  ~Interconnect() = default;
};

}  // namespace huddle::daemon
