#include "diagnosis/job_index.h"

#include "diagnosis/format.h"

namespace huddle::diagnosis {

JobIndex::JobIndex(const shm::JobStatus& job) {
  for (const shm::JobNode& node : job.nodes) {
    for (const shm::JobRank& process : node.ranks) {
      // A rank that has been replaced may still be listed by its old node.
      Rank& rank = ranks[process.rank];
      if (rank.process == nullptr || rank.process->is_gone) rank = {&node, &process};
    }
  }
  for (const shm::JobNode& node : job.nodes) {
    for (const shm::GroupPart& part : node.groups) {
      Group& group = groups.try_emplace(part.id, Group{&part}).first->second;
      group.parts.push_back(&part);
      for (const shm::RankStatus& status : part.view.ranks) {
        const auto found = ranks.find(part.global_rank(status.rank));
        if (found == ranks.end() || found->second.node != &node) continue;
        Rank& rank = found->second;
        group.ranks[found->first] = &status;
        rank.places.push_back({&group, &part, &status});
        rank.collectives += status.collectives;
        if (status.last && (!rank.last || status.last->age < rank.last->age)) {
          rank.last = {with_global_peer(*status.last, part), part.name, part.id};
        }
      }
    }
  }
}

std::string JobIndex::describe(std::int32_t rank) const {
  const Rank* found = find(rank);
  if (found == nullptr) return concat("rank ", rank);
  return concat("rank ", rank, " (pid ", found->process->pid, " on ", plain(found->node->host),
                ")");
}

}  // namespace huddle::diagnosis
