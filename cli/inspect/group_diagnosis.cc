#include "cli/inspect/group_diagnosis.h"

#include <algorithm>
#include <set>

namespace huddle::cli {

GroupDiagnosis::GroupDiagnosis(const shm::GroupStatus& group) {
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
  const bool were_asked = !group.is_over();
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
