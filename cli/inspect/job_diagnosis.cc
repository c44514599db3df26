#include "cli/inspect/job_diagnosis.h"

#include <algorithm>

#include "base/environment.h"

namespace huddle::cli {

using State = shm::GroupSummary::State;

JobDiagnosis::JobDiagnosis(const shm::DaemonStatus& its_daemon, const shm::JobStatus& its_job)
    : daemon(its_daemon),
      job(its_job),
      index(job),
      cause(find_root_cause(index)),
      stragglers(find_stragglers(index)) {
  if (cause) {
    const std::int64_t own_limit = named_warn_after_ms().value_or(-1);
    is_stuck = cause->is_stuck(own_limit >= 0 ? own_limit : job.stuck_after_ms());
    for (const auto& victim : cause->victims) victims.insert(victim.rank);
  }
  std::int64_t error_age = -1;
  for (const auto& [id, group] : index.groups) {
    const shm::GroupSummary& summary = *group.summary;
    state = std::min(state, std::clamp(summary.state, State::kRunning, State::kEnded));
    if (summary.state != State::kFailed || summary.age <= error_age) continue;
    error = plain(concat("group ", quote(summary.name), ": ", summary.cause));
    error_age = summary.age;
  }

  std::set<std::int32_t> members;
  for (const auto& [id, group] : index.groups) {
    if (is_running() && group.summary->is_over()) continue;
    ++groups;
    const auto size =
        static_cast<int>(std::min<std::uint32_t>(group.summary->size, shm::kMaxRanks));
    for (int rank = 0; rank < size; ++rank) members.insert(group.summary->global_rank(rank));
  }
  std::set<const shm::JobNode*> used;
  for (const std::int32_t member : members) {
    if (const auto* rank = index.find(member)) used.insert(rank->node);
  }
  ranks = members.size();
  nodes = used.size();
}

const diagnosis::JobStraggler* JobDiagnosis::straggler_in(const shm::GroupStatus& group) const {
  const auto found =
      std::ranges::find(stragglers, group.id, [](const auto& it) { return it.group->id; });
  return found != stragglers.end() ? &*found : nullptr;
}

JobDiagnoses list_jobs(std::span<const DaemonReport> reports) {
  JobDiagnoses jobs;
  for (const DaemonReport& report : reports) {
    for (const shm::JobStatus& job : report.status.jobs) {
      jobs.push_back(std::make_unique<JobDiagnosis>(report.status, job));
    }
  }
  // Of the daemons that share a job, the one that knows most comes first.
  std::ranges::stable_sort(jobs, std::greater(),
                           [](const auto& it) { return it->index.groups.size(); });
  std::ranges::stable_sort(jobs, {}, [](const auto& it) { return it->state; });
  std::set<std::pair<std::uint32_t, std::uint64_t>> seen;
  std::erase_if(jobs,
                [&](const auto& it) { return !seen.emplace(it->job.user, it->job.id).second; });
  std::ranges::stable_sort(jobs, {}, [](const auto& it) {
    const std::int64_t waited = it->cause && !it->cause->is_idle ? it->cause->waited : 0;
    return std::tuple(!it->is_stuck, -waited, it->state, it->job.age);
  });
  return jobs;
}

}  // namespace huddle::cli
