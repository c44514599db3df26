#include "cli/inspect/diagnosis.h"

#include <algorithm>
#include <set>

namespace huddle::cli {
namespace {

bool matters(const shm::Straggler& straggler) {
  // One long wait, such as for a checkpoint, does not make a rank a straggler.
  return straggler.calls >= 3 &&
         (straggler.total >= straggler.span / 20 || straggler.calls >= straggler.among / 2);
}

}  // namespace

Diagnosis::Diagnosis(const shm::GroupStatus& group) {
  if (group.straggler && matters(*group.straggler)) straggler = group.straggler;
  std::set<shm::Node> answered;
  for (const shm::NodeView& view : group.views) {
    answered.insert(view.node);
    for (const shm::RankStatus& rank : view.ranks) ranks[rank.rank] = &rank;
    if (!view.oldest) continue;
    const shm::AgedCallInfo& call = *view.oldest;
    if (!wait || call.number < wait->call.number ||
        (call.number == wait->call.number && call.age > wait->call.age)) {
      wait = {call};
    }
  }
  const bool were_asked = group.state <= shm::GroupStatus::State::kRunning;
  for (std::size_t node = 0; were_asked && node < group.hosts.size(); ++node) {
    if (!answered.contains(static_cast<shm::Node>(node))) {
      silent_nodes.push_back(static_cast<shm::Node>(node));
    }
  }
  if (!wait) return;
  for (const auto& [rank, status] : ranks) {
    if (status->is_stalled) {
      wait->stalled.push_back(rank);
    } else if (status->collectives <= wait->call.number) {
      wait->missing.push_back(rank);
    }
  }
  std::ranges::stable_sort(wait->missing, {},
                           [&](shm::Rank it) { return ranks.at(it)->collectives; });
}

}  // namespace huddle::cli
