#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "shm/messages/job_status.h"

namespace huddle::diagnosis {

/// A call of one rank, with its group's name and id. Its peer is a global rank.
struct GroupCall : shm::AgedCallInfo {
  std::string group;
  std::string group_id;
};

/// Arranges what a job's nodes have told by global rank and by group. It holds pointers into the
/// JobStatus, and leaves out what makes no sense there, since any node may have sent anything.
struct JobIndex {
  struct Group {
    const shm::GroupSummary* summary = nullptr;
    std::vector<const shm::GroupPart*> parts;
    /// By global rank, for the ranks whose nodes have told of the group.
    std::map<std::int32_t, const shm::RankStatus*> ranks;
  };
  /// A rank's place in one of its groups.
  struct Place {
    const Group* group = nullptr;
    const shm::GroupPart* part = nullptr;
    const shm::RankStatus* status = nullptr;
  };
  struct Rank {
    const shm::JobNode* node = nullptr;
    const shm::JobRank* process = nullptr;
    std::vector<Place> places;
    /// Its latest call in any group.
    std::optional<GroupCall> last;
    /// How many collectives it has made in all groups.
    std::uint64_t collectives = 0;
  };

  explicit JobIndex(const shm::JobStatus& job);
  JobIndex(const JobIndex&) = delete;

  /// Null if no node has listed the rank.
  const Rank* find(std::int32_t rank) const {
    const auto found = ranks.find(rank);
    return found != ranks.end() ? &found->second : nullptr;
  }
  /// "rank 3 (pid 77 on node-b)".
  std::string describe(std::int32_t rank) const;

  /// By id.
  std::map<std::string, Group> groups;
  /// By global rank.
  std::map<std::int32_t, Rank> ranks;
};

}  // namespace huddle::diagnosis
