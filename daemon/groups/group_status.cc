// How a group describes itself, and asks its other nodes to.
#include <algorithm>

#include "daemon/groups/group.h"

namespace huddle::daemon {
namespace {

/// So many fit in a control message.
constexpr std::size_t kMostRanksInView = 4096;

}  // namespace

shm::GroupStatus Group::status(Time now, bool in_full) const {
  shm::GroupStatus status = stats_->status(now);
  if (stage_ < Stage::kRunning) status.state = shm::GroupStatus::State::kJoining;
  status.views.push_back(view(now, in_full));
  if (!in_full) return status;
  status.straggler = stats_->straggler();
  status.ranks = roster_.ranks;
  for (const shm::NodeInfo& node : roster_.nodes) status.hosts.push_back(node.host);
  for (std::size_t i = 0; stage_ == Stage::kRunning && i < remaining_.size(); ++i) {
    if (remaining_[i] != 0 || static_cast<Node>(i) == self_) continue;
    // Its ranks have all left, so it no longer has the group to tell of.
    shm::NodeView& gone = status.views.emplace_back(shm::NodeView{static_cast<Node>(i)});
    for (const Rank rank : roster_.ranks_on(gone.node)) {
      gone.ranks.push_back({.rank = rank, .is_gone = true, .collectives = completed()});
    }
  }
  return status;
}

std::optional<std::int32_t> Group::find_rank(const shm::FindRank& wanted, uid_t user) const {
  if (stage_ != Stage::kRunning || user != account_.user() ||
      roster_.rendezvous_id != wanted.rendezvous_id || roster_.name != wanted.name ||
      std::cmp_not_equal(roster_.ranks.size(), wanted.size) || !is_on(self_, wanted.rank) ||
      roster_.global_rank(wanted.rank) != wanted.global_rank) {
    return std::nullopt;
  }
  return roster_.ranks[index(wanted.rank)].pid;
}

shm::NodeView Group::view(Time now, bool with_links) const {
  shm::NodeView view = stats_->view(now);
  for (std::size_t local_rank = 0; local_rank < occupants_.size(); ++local_rank) {
    view.ranks[local_rank].is_gone = occupants_[local_rank].member == nullptr;
  }
  if (stage_ == Stage::kRunning) session_->describe(view.ranks, now);

  for (std::size_t i = 0; with_links && i < roster_.nodes.size(); ++i) {
    const auto node = static_cast<Node>(i);
    if (node != self_) view.links.push_back({node, registration_->link_to(node)});
  }
  std::ranges::stable_sort(view.links, std::greater(),
                           [](const shm::NodeView::Link& it) { return it.status.badness(); });
  view.links.resize(std::min(view.links.size(), shm::NodeView::kMaxLinks));
  return view;
}

std::size_t Group::probe(const std::shared_ptr<ViewListener>& listener) {
  if (stage_ == Stage::kEnded) return 0;
  std::erase_if(listeners_, [](const auto& it) { return it.expired(); });
  listeners_.push_back(listener);
  std::size_t asked = 0;
  for (std::size_t i = 0; i < roster_.nodes.size(); ++i) {
    if (static_cast<Node>(i) == self_ || remaining_[i] == 0) continue;
    registration_->send(static_cast<Node>(i), ViewRequest{});
    ++asked;
  }
  return asked;
}

void Group::on(Node from, const ViewRequest& /*probe*/) {
  shm::NodeView own = view(Clock::now(), /*with_links=*/true);
  if (own.ranks.size() > kMostRanksInView) {
    std::ranges::stable_sort(own.ranks, {}, &shm::RankStatus::collectives);
    own.ranks.resize(kMostRanksInView);
  }
  registration_->send(from, own);
}

void Group::on(Node from, shm::NodeView view) {
  view.node = from;
  std::erase_if(view.ranks, [&](const shm::RankStatus& it) { return !is_on(from, it.rank); });
  std::erase_if(view.links, [&](const auto& it) { return index(it.to) >= roster_.nodes.size(); });
  for (const auto& weak : listeners_) {
    if (const auto listener = weak.lock()) (*listener)(view);
  }
}

}  // namespace huddle::daemon
