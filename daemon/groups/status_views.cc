#include "daemon/groups/status_views.h"

#include <algorithm>

namespace huddle::daemon {
namespace {

/// This many fit in a control message.
constexpr std::size_t kMaxRanksInView = 4096;

}  // namespace

shm::GroupStatus StatusViews::status(const Session* session, Time now, bool in_full) const {
  const shm::Roster& roster = membership_.roster();
  shm::GroupStatus status = stats_.status(now);
  status.views.push_back(own_view(session, now, in_full));
  if (!in_full) return status;
  status.straggler = stats_.straggler();
  status.ranks = roster.ranks;
  for (const shm::NodeInfo& node : roster.nodes) status.hosts.push_back(node.host);
  for (const Node node : membership_.other_nodes()) {
    if (session == nullptr || membership_.is_active(node)) continue;
    // That node no longer has the group, because its ranks have all left, so it sends no view.
    shm::NodeView& gone = status.views.emplace_back(shm::NodeView{node});
    for (const Rank rank : roster.ranks_on(node)) {
      gone.ranks.push_back({.rank = rank, .is_gone = true, .collectives = session->completed()});
    }
  }
  return status;
}

shm::NodeView StatusViews::own_view(const Session* session, Time now, bool with_links) const {
  shm::NodeView view = stats_.view(now);
  for (std::size_t local_rank = 0; local_rank < view.ranks.size(); ++local_rank) {
    view.ranks[local_rank].is_gone = membership_.members()[local_rank] == nullptr;
  }
  if (session != nullptr) session->describe(view.ranks, now);
  if (!with_links) return view;

  for (const Node node : membership_.other_nodes()) {
    view.links.push_back({node, membership_.network().link_to(node)});
  }
  std::ranges::stable_sort(view.links, std::greater(),
                           [](const shm::NodeView::Link& it) { return it.status.badness(); });
  view.links.resize(std::min(view.links.size(), shm::NodeView::kMaxLinks));
  return view;
}

std::size_t StatusViews::request(const std::shared_ptr<Listener>& listener) {
  std::erase_if(listeners_, [](const auto& it) { return it.expired(); });
  listeners_.push_back(listener);
  std::size_t asked = 0;
  for (const Node node : membership_.other_nodes()) {
    if (!membership_.is_active(node)) continue;
    membership_.send(node, ViewRequest{});
    ++asked;
  }
  return asked;
}

void StatusViews::send_own(const Session* session, Node to) const {
  shm::NodeView view = own_view(session, Clock::now(), /*with_links=*/true);
  if (view.ranks.size() > kMaxRanksInView) {
    // The ranks that are furthest behind are the ones of interest.
    std::ranges::stable_sort(view.ranks, {}, &shm::RankStatus::collectives);
    view.ranks.resize(kMaxRanksInView);
  }
  membership_.send(to, view);
}

void StatusViews::on(Node from, shm::NodeView view) const {
  const std::size_t nodes = membership_.roster().nodes.size();
  view.node = from;
  std::erase_if(view.ranks, [&](const auto& it) { return !membership_.is_on(from, it.rank); });
  std::erase_if(view.links, [&](const auto& it) { return index(it.to) >= nodes; });
  for (const auto& weak : listeners_) {
    if (const auto listener = weak.lock()) (*listener)(view);
  }
}

}  // namespace huddle::daemon
