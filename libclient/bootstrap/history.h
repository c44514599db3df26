// What a process remembers of the groups that it has joined. If two runs have the same job
// identity, this keeps their later groups apart.
#pragma once

#include <cstdint>
#include <set>
#include <tuple>
#include <vector>

#include "libclient/bootstrap/job_membership.h"

namespace huddle::client {

struct History {
  /// A group that held all of its job's ranks, as far as this process could tell.
  struct World {
    int size = 0;
    int rank = 0;

    bool operator<(const World& other) const {
      return std::tie(size, rank) < std::tie(other.size, other.rank);
    }
  };

  /// Whether a group with this size and these members is only a part of its job.
  bool is_subgroup(int size, const std::vector<std::int32_t>& global_ranks) const {
    return !global_ranks.empty() || (!worlds.empty() && size < worlds.rbegin()->size);
  }

  std::set<World> worlds;
  /// The ids of the processes that have been in a group with this one.
  std::set<std::uint64_t> known_processes;
  KnownJobs jobs;
};

}  // namespace huddle::client
