#pragma once

#include <memory>
#include <optional>
#include <set>
#include <span>
#include <vector>

#include "cli/inspect/daemons.h"
#include "diagnosis/root_cause.h"
#include "diagnosis/straggler.h"

namespace huddle::cli {

/// What one daemon's survey shows of a job. It holds pointers into the daemon's status.
struct JobDiagnosis {
  JobDiagnosis(const shm::DaemonStatus& its_daemon, const shm::JobStatus& its_job);

  bool has(const shm::GroupStatus& group) const {
    return group.job.id == job.id && group.user == job.user;
  }
  bool is_running() const { return state <= shm::GroupSummary::State::kRunning; }
  /// Null unless the group has a straggler that costs the job real time.
  const diagnosis::JobStraggler* straggler_in(const shm::GroupStatus& group) const;

  const shm::DaemonStatus& daemon;
  const shm::JobStatus& job;
  const diagnosis::JobIndex index;
  const std::optional<diagnosis::RootCause> cause;
  const std::vector<diagnosis::JobStraggler> stragglers;
  /// It has waited for HUDDLE_WARN_AFTER: this command's, or else the job's own.
  bool is_stuck = false;
  std::set<std::int32_t> victims;

  /// A job runs as long as any of its groups does.
  shm::GroupSummary::State state = shm::GroupSummary::State::kEnded;
  /// The first failure of any of its groups, or empty.
  std::string error;
  /// These count the groups that still run, or all of them if none does.
  std::size_t groups = 0;
  std::size_t ranks = 0;
  std::size_t nodes = 0;
};

using JobDiagnoses = std::vector<std::unique_ptr<const JobDiagnosis>>;

/// The jobs that are stuck, then those that wait, those that run, and those that are over. A job
/// that several daemons of this machine share is listed once.
JobDiagnoses list_jobs(std::span<const DaemonReport> reports);

}  // namespace huddle::cli
