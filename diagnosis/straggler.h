// Decides whether a rank that is often late costs its job real time.
#pragma once

#include <string>
#include <vector>

#include "diagnosis/job_index.h"

namespace huddle::diagnosis {

struct JobStraggler {
  /// The global rank.
  std::int32_t rank = kNobody;
  /// The group that it holds up, and what it has done there.
  const shm::GroupPart* group = nullptr;
  shm::Straggler in_group;
  /// The time that it has cost the job, out of `span`.
  std::int64_t cost = 0;
  std::int64_t span = 0;

  double share() const { return static_cast<double>(cost) / static_cast<double>(span); }
};

/// A rank that is late for one group may only have been waiting in another. So each group's
/// straggler is charged for its lateness less its own waits. The result has an entry for each group
/// where the rest is real time, the costliest first.
std::vector<JobStraggler> find_stragglers(const JobIndex& index);

/// `rank 3 (pid 77 on node-b) has cost the job 4.98 s of the last 5.20 s (96%). It held up …`.
std::string format_straggler(const JobIndex& index, const JobStraggler& straggler);

}  // namespace huddle::diagnosis
