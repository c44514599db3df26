#pragma once

#include <algorithm>
#include <memory>
#include <optional>
#include <vector>

#include "daemon/cluster/network.h"
#include "daemon/ranks/member.h"

namespace huddle::daemon {

using shm::Rank;

/// Who is in a group, who has left it, and how this node reaches its own ranks and the other nodes.
class Membership {
 public:
  /// The roster must outlive this.
  Membership(const shm::Roster& roster, Node self, std::unique_ptr<GroupRegistration> registration);

  const shm::Roster& roster() const { return roster_; }
  Node self() const { return self_; }
  /// Whether the rank exists and is on the node. Use this on any rank that a message names.
  bool is_on(Node node, Rank rank) const {
    return index(rank) < roster_.ranks.size() && roster_.ranks[index(rank)].node == node;
  }

  /// This node's ranks, by local rank.
  const std::vector<Rank>& own_ranks() const { return own_ranks_; }
  /// Their connections, by local rank. One is null before its rank attaches and after it has gone.
  const std::vector<Member*>& members() const { return members_; }
  void set_member(std::size_t local_rank, Member* member) { members_[local_rank] = member; }
  std::optional<std::size_t> local_rank_of(Rank rank) const { return find(own_ranks_, rank); }
  std::optional<std::size_t> local_rank_of(const Member& member) const {
    return find(members_, &member);
  }
  void reply_to_members(const shm::Reply& message) const;

  const std::vector<Node>& other_nodes() const { return other_nodes_; }
  GroupRegistration& network() const { return *registration_; }
  void send(Node node, const GroupMessage& message) const { registration_->send(node, message); }
  void send_to_others(const GroupMessage& message) const;

  /// Whether the group still runs on the node: it has not failed there, and not all ranks there
  /// have left.
  bool is_active(Node node) const { return active_ranks_[index(node)] != 0; }
  /// The other nodes that are active.
  std::vector<Node> active_nodes() const;
  void deactivate(Node node) { active_ranks_[index(node)] = 0; }
  /// The node must be active.
  void deactivate_one_rank(Node node) { --active_ranks_[index(node)]; }

  /// All frames that the node has sent for the group have arrived.
  void note_last_frame(Node node) { has_last_frame_[index(node)] = true; }
  bool has_last_frame(Node node) const { return has_last_frame_[index(node)]; }

  /// The rank has left in good order, so it is not to blame for what later happens to its node.
  void note_left(Rank rank) { has_left_[index(rank)] = true; }
  /// An error that names the node's ranks, without those that have left unless all have.
  StatusError blame_node(Node node, huddle_status status, std::string_view reason) const;

 private:
  static std::optional<std::size_t> find(const auto& list, const auto& wanted) {
    const auto found = std::find(list.begin(), list.end(), wanted);
    if (found == list.end()) return std::nullopt;
    return static_cast<std::size_t>(found - list.begin());
  }

  const shm::Roster& roster_;
  const Node self_;
  const std::vector<Rank> own_ranks_;
  std::vector<Member*> members_;
  std::vector<Node> other_nodes_;
  /// These two are by node.
  std::vector<std::size_t> active_ranks_;
  std::vector<bool> has_last_frame_;
  /// By rank.
  std::vector<bool> has_left_;
  /// It is kept after a failure, because the survivors may still shrink the group.
  const std::unique_ptr<GroupRegistration> registration_;
};

}  // namespace huddle::daemon
