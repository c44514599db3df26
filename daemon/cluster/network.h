// The interface between a group and the cluster, in both directions.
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
  /// See FrameSink for these two.
  virtual std::byte* recv_buffer(Node from, const FrameHeader& header) = 0;
  virtual void on_recv(Node from, const FrameHeader& header) = 0;

  virtual void on_message(Node from, const GroupMessage& message) = 0;
  virtual void link_opened() = 0;
  /// Called as soon as the link breaks. `node_lost` follows when a better cause has had time to
  /// arrive.
  virtual void link_severed(Node node) = 0;
  /// Whether the group needs the node now, so that its silence counts towards its loss.
  virtual bool depends_on(Node node) const = 0;
  /// Nothing more will come from the node. If `frames_lost`, some frames that it sent may be
  /// missing.
  virtual void node_lost(Node node, const std::string& reason, bool frames_lost) = 0;
  /// There is proof that the node's daemon has died. All that it sent until `silence` before the
  /// proof has been received. This may come before or after `node_lost`.
  virtual void node_died(Node node, Duration silence) = 0;
  /// It is this node that has been cut off from the others.
  virtual void cut_off(const std::string& reason) = 0;

 protected:
  ~GroupListener() = default;
};

/// While this exists, a group gets its frames and messages, and its nodes are watched for failure.
class GroupRegistration {
 public:
  virtual ~GroupRegistration() = default;

  /// The token that this node puts on its frames for that one.
  virtual const RouteToken& route_token_for(Node node) const = 0;
  virtual void send(Node node, const GroupMessage& message) = 0;
  /// Returns whether the link to the node is open. If not, it starts to open.
  virtual bool open_link(Node node) = 0;
  /// How far the node's clock is ahead of this node's. The referenced value is kept up to date.
  virtual const std::optional<Duration>& clock_ahead(Node node) const = 0;
  virtual shm::LinkStatus link_to(Node node) const = 0;
};

/// What groups use of the Cluster.
class Network {
 public:
  /// Throws if the roster's nodes cannot work together, or if the user may not have so many peers.
  virtual std::unique_ptr<GroupRegistration> register_group(const shm::Roster& roster,
                                                            const Token& id, Account& account,
                                                            GroupListener& group) = 0;
  virtual Transport& transport() = 0;

 protected:
  ~Network() = default;
};

}  // namespace huddle::daemon
