#pragma once

#include <algorithm>
#include <memory>
#include <optional>
#include <vector>

#include "daemon/cluster/network.h"
#include "daemon/groups/overlay.h"
#include "daemon/ranks/member.h"
#include "daemon/runtime/event_loop.h"

namespace huddle::daemon {

using shm::Rank;

/// Who is in a group, who has left it, and how this node reaches its own ranks and the other nodes.
class Membership {
 public:
  /// Registers the group with the network, for which see `register_group`.
  Membership(const shm::Roster& roster, Node self, const Token& id, EventLoop& loop,
             Network& network, Account& account, GroupListener& group);

  const shm::Roster& roster() const { return roster_; }
  Node self() const { return self_; }
  Position position() const {
    return {static_cast<int>(self_), static_cast<int>(roster_.nodes.size())};
  }
  bool exists(Rank rank) const { return index(rank) < roster_.ranks.size(); }
  /// Whether the rank exists and is on the node. Use this on any rank that a message names.
  bool is_on(Node node, Rank rank) const {
    return exists(rank) && roster_.ranks[index(rank)].node == node;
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

  GroupRegistration& network() const { return *registration_; }
  const std::vector<Node>& contacts() const { return registration_->contacts(); }
  Overlay& overlay() { return overlay_; }
  const Overlay& overlay() const { return overlay_; }

  /// If the user may not have another contact, the message is dropped and the group is cut off.
  void send(Node node, const GroupMessage& message) const;
  void send_to_neighbours(const GroupMessage& message, Node except) const;
  /// Sends a message to all contacts, and to each later one when it says Hello.
  void announce(const GroupMessage& message);
  /// The same, if the caller has told the present contacts itself.
  void announce_to_later_contacts(const GroupMessage& message) {
    announcements_.push_back(message);
  }
  void on(Node from, const Hello& hello);
  /// From now on every node has the group, unless it is done with it.
  void note_known_everywhere() { is_known_everywhere_ = true; }
  bool is_known_everywhere() const { return is_known_everywhere_; }

  /// The node has sent a message for this group, or has said that it has no such group.
  void note_heard(Node node) {
    has_heard_[index(node)] = true;
    has_retired_[index(node)] = false;
  }
  bool has_heard(Node node) const { return has_heard_[index(node)]; }
  void note_retired(Node node) { has_retired_[index(node)] = true; }
  bool has_retired(Node node) const { return has_retired_[index(node)]; }
  /// Whether the node is a contact that may still have the group.
  bool may_listen(Node node) const {
    return registration_->find_route(node) != nullptr && !has_retired(node);
  }

  /// Whether the group still runs on the node: it has not failed there, and not all ranks there
  /// have left.
  bool is_active(Node node) const { return active_ranks_[index(node)] != 0; }
  void deactivate(Node node) { active_ranks_[index(node)] = 0; }

  /// All frames that the node has sent for the group have arrived.
  void note_last_frame(Node node) { has_last_frame_[index(node)] = true; }
  bool has_last_frame(Node node) const { return has_last_frame_[index(node)]; }

  /// The rank has left in good order, so it is not to blame for what later happens to its node.
  void note_left(Rank rank);
  bool has_left(Rank rank) const { return has_left_[index(rank)]; }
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
  /// These four are by node.
  std::vector<std::uint32_t> active_ranks_;
  std::vector<bool> has_last_frame_;
  std::vector<bool> has_heard_;
  std::vector<bool> has_retired_;
  /// By rank.
  std::vector<bool> has_left_;
  Overlay overlay_{position()};
  std::vector<GroupMessage> announcements_;
  bool is_known_everywhere_ = false;
  mutable std::string refusal_;
  mutable Timer report_refusal_;
  /// It is kept after a failure, because the survivors may still shrink the group.
  const std::unique_ptr<GroupRegistration> registration_;
};

}  // namespace huddle::daemon
