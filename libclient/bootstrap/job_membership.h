// Decides which job a new group is part of.
//
// Nothing outside Huddle says that reliably: many launchers give no id, and some give one id to
// several runs. But a job's groups are made of the same processes. So each process remembers the
// processes of the jobs that it is in, and rank 0 of a new group looks its members up there.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <unordered_map>
#include <vector>

#include "shm/messages/roster.h"

namespace huddle::client {

/// What one of a process's groups knows of its job. The group holds it.
struct JobMembership {
  /// By Process::id. The rank is kNobody for a process whose threads are several ranks.
  using GlobalRanks = std::unordered_map<std::uint64_t, std::int32_t>;

  shm::JobInfo job;
  std::shared_ptr<const GlobalRanks> global_ranks;
};

/// How far a new group may differ from what is known of its job.
struct JobLatitude {
  /// The roster's global ranks are only a default, which the processes' own may replace.
  bool may_renumber = false;
  /// A newcomer may take the global rank of another process.
  bool may_replace = false;
};

/// The jobs that a process is in. It leaves a job with the last of its groups there.
class KnownJobs {
 public:
  /// For rank 0. If the processes fit into one of these jobs, this puts the job's id and name in
  /// the roster, and renumbers it if it may.
  void adopt(shm::Roster& roster, std::span<const std::uint64_t> process_ids,
             JobLatitude latitude) const;
  /// The job in which this process has that global rank, if it is in one. If `size` is given, the
  /// job must have so many ranks.
  std::optional<std::uint64_t> find(std::uint64_t process_id, std::int32_t global_rank,
                                    std::optional<std::size_t> size) const;
  /// Fills in the membership of a group that has been joined, and remembers it while it is held.
  void add(const std::shared_ptr<JobMembership>& membership, const shm::Roster& roster,
           std::span<const std::uint64_t> process_ids);

 private:
  /// The newest membership of each job, the newest job first.
  std::vector<std::shared_ptr<const JobMembership>> newest_of_each() const;

  /// The oldest comes first.
  std::vector<std::weak_ptr<const JobMembership>> memberships_;
};

}  // namespace huddle::client
