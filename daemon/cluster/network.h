// The interface between a group and the cluster, in both directions.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "daemon/cluster/messages.h"
#include "daemon/net/route_table.h"
#include "daemon/net/transport.h"
#include "daemon/sharing/account.h"

namespace huddle::daemon {

using shm::Node;

/// A node that does not answer.
struct Silence {
  Duration length;
  /// The longest that it is worth waiting, whatever the peer timeout.
  Duration limit;
};

struct PeerState {
  bool is_lost = false;
  /// Whether it has not answered for a while, on its link or on its control connection.
  bool is_silent = false;
  /// How far its clock is ahead of this node's, or 0 if that is not known yet.
  Duration clock_ahead{};
};

/// Tells whether the other nodes have received what a group had sent them, or will never do so.
using DeliveryCheck = std::function<bool()>;

/// What the network tells a group.
class GroupListener {
 public:
  /// See FrameSink.
  virtual void on_frame(Node from, const FrameHeader& header, ScratchPool::Lease payload) = 0;

  virtual void on_message(Node from, const GroupMessage& message) = 0;
  virtual void link_opened() = 0;
  /// The node has become a contact. See RouteTable.
  virtual void on_new_contact(Node node) = 0;
  /// Whether the node must stay a contact even if nothing has been sent to it since `unused_since`.
  virtual bool keeps(Node node, Time unused_since) const = 0;
  /// Whether every node of the group has been reached by some other, so its addresses are good.
  virtual bool has_reached_all() const = 0;
  /// Whether the group still needs the node, so that its silence is worth reporting.
  virtual bool depends_on(Node node) const = 0;
  /// Whether the group has waited long enough for a silent node. If so, `node_lost` follows.
  virtual bool gives_up_on(Node node, const Silence& silence) const = 0;
  /// The group must do without the node. Unless `may_lack_frames`, those that the node has sent are
  /// still on their way.
  virtual void node_lost(Node node, const std::string& reason, bool may_lack_frames) = 0;
  /// There is proof that the node's daemon has died. All that it sent until `silence` before the
  /// proof has been received. This may come before or after `node_lost`.
  virtual void node_died(Node node, Duration silence) = 0;
  /// It is this node that has been cut off from the others.
  virtual void cut_off(const std::string& reason) = 0;

 protected:
  ~GroupListener() = default;
};

/// While this exists, a group gets its frames and messages, and its contacts are watched for
/// failure. All of its nodes that are this node's peers are contacts, whichever group made them so.
class GroupRegistration : public RouteTable {
 public:
  virtual ~GroupRegistration() = default;

  /// These two make the node a contact, as `route_to` does. See ForGroup for `may_be_early`.
  virtual void send(Node node, const GroupMessage& message, bool may_be_early) = 0;
  /// Returns whether the link to the node is open. If not, it starts to open.
  virtual bool open_link(Node node) = 0;
  /// Whether the node's daemon takes connections, but has never answered.
  virtual bool is_one_way(Node node) const = 0;
  /// Whether any group has used the link to the node.
  virtual bool has_link(Node node) const = 0;
  /// Checks on what has been sent to these contacts so far. A node is not waited for once it has
  /// been silent for `longest_silence`. The result may outlive the registration.
  virtual DeliveryCheck watch_delivery(const std::vector<Node>& nodes,
                                       Duration longest_silence) = 0;
  virtual shm::LinkStatus link_to(Node node) const = 0;
};

/// What groups and jobs use of the Cluster.
class Network {
 public:
  /// Connects to the `neighbours`, and to the roster's other nodes once either side needs to. The
  /// roster must outlive the result. Throws if its nodes cannot work together, or if the user may
  /// not have so many peers.
  virtual std::unique_ptr<GroupRegistration> register_group(const shm::Roster& roster,
                                                            const Token& id,
                                                            const std::vector<Node>& neighbours,
                                                            Account& account,
                                                            GroupListener& group) = 0;
  virtual Transport& transport() = 0;

  // A job's messages go only to peers. They may be lost.
  using JobListener = std::function<void(const Token& from, const ForJob& message)>;
  virtual void set_job_listener(JobListener listener) = 0;
  virtual void send_to_job(const Token& node, ForJob message) = 0;
  /// Empty unless the node is a peer.
  virtual std::optional<PeerState> peer_state(const Token& node) const = 0;

 protected:
  ~Network() = default;
};

}  // namespace huddle::daemon
