#include "daemon/groups/status_views.h"

#include <algorithm>

#include <map>
#include <set>

namespace huddle::daemon {

shm::GroupStatus StatusViews::status(const Session* session, Time now, bool in_full) const {
  const shm::Roster& roster = membership_.roster();
  shm::GroupStatus status = stats_.status(now);
  status.views.push_back(own_view(session, now, in_full));
  if (!in_full) return status;
  status.ranks = roster.ranks;
  for (const auto& node : roster.nodes) status.hosts.push_back(node->host);
  // A node whose ranks have all left no longer has the group, so it sends no view.
  std::map<Node, shm::NodeView> gone;
  for (std::size_t rank = 0; session != nullptr && rank < roster.ranks.size(); ++rank) {
    const Node node = roster.ranks[rank].node;
    if (node == membership_.self() || membership_.is_active(node)) continue;
    gone.try_emplace(node, shm::NodeView{node})
        .first->second.ranks.push_back({.rank = static_cast<Rank>(rank),
                                        .is_gone = true,
                                        .collectives = session->completed()});
  }
  for (auto& [node, view] : gone) status.views.push_back(std::move(view));
  return status;
}

shm::NodeView StatusViews::own_view(const Session* session, Time now, bool with_links) const {
  shm::NodeView view = stats_.view(now);
  for (std::size_t local_rank = 0; local_rank < view.ranks.size(); ++local_rank) {
    view.ranks[local_rank].is_gone = membership_.members()[local_rank] == nullptr;
    if (session == nullptr) continue;
    view.ranks[local_rank].waiter = waiter(session->control_segment(), local_rank, now);
  }
  if (session != nullptr) session->describe(view.ranks, now);
  if (!with_links) return view;

  for (const Node node : std::set(membership_.contacts().begin(), membership_.contacts().end())) {
    view.links.push_back({node, membership_.network().link_to(node)});
  }
  std::ranges::stable_sort(view.links, std::greater(),
                           [](const shm::NodeView::Link& it) { return it.status.badness(); });
  view.links.resize(std::min(view.links.size(), shm::NodeView::kMaxLinks));
  return view;
}

// A rank that waits changes its pulse ten times a second. One that is stopped in a wait leaves its
// pulse odd, but so does one that the scheduler passes over, which therefore gets more time.
shm::Waiter StatusViews::waiter(const shm::ControlSegment& segment, std::size_t local_rank,
                                Time now) const {
  const shm::SubmissionQueue& queue = segment.submission_queue(local_rank);
  const std::uint32_t pulse = queue.pulse.load();
  const bool is_in_wait = pulse % 2 != 0;
  const Duration allowed = (is_in_wait ? 4 : 1) * shm::kLongestHeartbeatInterval;
  if (suspension_.stillness_of(local_rank, pulse, now) > allowed) return shm::Waiter::kNone;
  const std::uint32_t threads = queue.waiting_threads.load();
  if ((threads & shm::kProgramThread) != 0) return shm::Waiter::kForeground;
  return threads != 0 || !is_in_wait ? shm::Waiter::kBackground : shm::Waiter::kNone;
}

}  // namespace huddle::daemon
