#include "daemon/groups/membership.h"

namespace huddle::daemon {

Membership::Membership(const shm::Roster& roster, Node self,
                       std::unique_ptr<GroupRegistration> registration)
    : roster_(roster),
      self_(self),
      own_ranks_(roster.ranks_on(self)),
      members_(own_ranks_.size()),
      active_ranks_(roster.nodes.size()),
      has_last_frame_(roster.nodes.size()),
      has_left_(roster.ranks.size()),
      registration_(std::move(registration)) {
  for (const shm::RankInfo& rank : roster.ranks) ++active_ranks_[index(rank.node)];
  for (std::size_t node = 0; node < roster.nodes.size(); ++node) {
    if (node != index(self)) other_nodes_.push_back(static_cast<Node>(node));
  }
}

void Membership::reply_to_members(const shm::Reply& message) const {
  for (Member* member : members_) {
    if (member != nullptr) member->reply(message, {});
  }
}

void Membership::send_to_others(const GroupMessage& message) const {
  for (const Node node : other_nodes_) send(node, message);
}

std::vector<Node> Membership::active_nodes() const {
  std::vector<Node> nodes = other_nodes_;
  std::erase_if(nodes, [this](Node node) { return !is_active(node); });
  return nodes;
}

StatusError Membership::blame_node(Node node, huddle_status status, std::string_view reason) const {
  std::vector<Rank> ranks = roster_.ranks_on(node);
  const auto has_left = [this](Rank rank) { return has_left_[index(rank)]; };
  if (!std::ranges::all_of(ranks, has_left)) std::erase_if(ranks, has_left);
  return roster_.blame(ranks, status, reason);
}

}  // namespace huddle::daemon
