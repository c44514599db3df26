// A group's view of the other nodes, and theirs of it.
#pragma once

#include <memory>
#include <string>

#include "daemon/cluster/messages.h"
#include "daemon/net/transport.h"
#include "daemon/sharing/account.h"

namespace huddle::daemon {

using shm::Node;

/// What the network tells a group.
class GroupListener {
 public:
  /// As in FrameSink.
  virtual std::byte* recv_buffer(Node from, const FrameHeader& header) = 0;
  virtual void on_recv(Node from, const FrameHeader& header) = 0;

  virtual void on_message(Node from, const GroupMessage& message) = 0;
  virtual void link_opened() = 0;
  /// At once. `node_lost` follows, when a better cause has had time to arrive.
  virtual void link_severed(Node node) = 0;
  /// Whether silence from the node would mean that it is lost.
  virtual bool depends_on(Node node) const = 0;
  /// Nothing more will come from the node. If `frames_lost`, some that it sent may not have either.
  virtual void node_lost(Node node, const std::string& reason, bool frames_lost) = 0;
  /// There is proof that its daemon has died. All that the daemon sent until `silence` before the
  /// proof has been heard. This comes before or after `node_lost`.
  virtual void node_died(Node node, Duration silence) = 0;
  /// This node is the one that is lost.
  virtual void cut_off(const std::string& reason) = 0;

 protected:
  ~GroupListener() = default;
};

/// While this lasts, a group's frames and messages reach it, and its nodes are watched.
class GroupRegistration {
 public:
  virtual ~GroupRegistration() = default;

  /// What this node puts on its frames for another.
  virtual const RouteToken& route_token_for(Node node) const = 0;
  virtual void send(Node node, const GroupMessage& message) = 0;
  /// Whether the link to the node is open. If not, it starts to open.
  virtual bool open_link(Node node) = 0;
  /// How far the node's clock is ahead of this one's. The value is kept up to date.
  virtual const std::optional<Duration>& clock_ahead(Node node) const = 0;
  virtual shm::LinkStatus link_to(Node node) const = 0;
};

class Network {
 public:
  /// Throws if the roster's nodes cannot work together.
  virtual std::unique_ptr<GroupRegistration> register_group(const shm::Roster& roster,
                                                            const Token& id, Account& account,
                                                            GroupListener& group) = 0;
  virtual Transport& transport() = 0;

 protected:
  ~Network() = default;
};

}  // namespace huddle::daemon
