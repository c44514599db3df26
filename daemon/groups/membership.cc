#include "daemon/groups/membership.h"

namespace huddle::daemon {

Membership::Membership(const shm::Roster& roster, Node self, const Token& id, EventLoop& loop,
                       Network& network, Account& account, GroupListener& group)
    : roster_(roster),
      self_(self),
      own_ranks_(roster.ranks_on(self)),
      members_(own_ranks_.size()),
      active_ranks_(roster.nodes.size()),
      has_last_frame_(roster.nodes.size()),
      has_heard_(roster.nodes.size()),
      has_retired_(roster.nodes.size()),
      has_left_(roster.ranks.size()),
      report_refusal_(loop, [this, &group] { group.cut_off(refusal_); }),
      registration_(network.register_group(
          roster, id, {overlay_.neighbours().begin(), overlay_.neighbours().end()}, account,
          group)) {
  for (const shm::RankInfo& rank : roster.ranks) ++active_ranks_[index(rank.node)];
}

void Membership::reply_to_members(const shm::Reply& message) const {
  for (Member* member : members_) {
    if (member != nullptr) member->reply(message, {});
  }
}

void Membership::send(Node node, const GroupMessage& message) const {
  try {
    // Node 0 has a group before any other node does.
    registration_->send(node, message, /*may_be_early=*/!is_known_everywhere_ && node != Node{0});
  } catch (const StatusError& error) {
    refusal_ = error.message;
    report_refusal_.set(Time());
  }
}

void Membership::send_to_neighbours(const GroupMessage& message, Node except) const {
  for (const Node node : overlay_.neighbours()) {
    if (node != except && may_listen(node)) send(node, message);
  }
}

void Membership::announce(const GroupMessage& message) {
  announce_to_later_contacts(message);
  for (const Node node : contacts()) {
    if (!has_retired(node)) send(node, message);
  }
}

void Membership::on(Node from, const Hello& hello) {
  if (hello.is_reply) return;
  send(from, Hello{.is_reply = true});
  for (const GroupMessage& message : announcements_) send(from, message);
}

void Membership::note_left(Rank rank) {
  std::uint32_t& active = active_ranks_[index(roster_.ranks[index(rank)].node)];
  if (!has_left(rank) && active != 0) --active;
  has_left_[index(rank)] = true;
}

StatusError Membership::blame_node(Node node, huddle_status status, std::string_view reason) const {
  std::vector<Rank> ranks = roster_.ranks_on(node);
  const auto is_blameless = [this](Rank rank) { return has_left(rank); };
  if (!std::ranges::all_of(ranks, is_blameless)) std::erase_if(ranks, is_blameless);
  return roster_.blame(ranks, status, reason);
}

}  // namespace huddle::daemon
