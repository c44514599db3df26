#include <algorithm>
#include <map>

#include "cli/inspect/job_diagnosis.h"
#include "cli/inspect/status.h"
#include "diagnosis/explanation.h"
#include "diagnosis/format.h"

namespace huddle::cli {
namespace {

constexpr std::size_t kMaxFailedJobs = 5;

/// A job's calls on one node since an earlier frame.
struct Rates {
  Rates(const JobDiagnosis& job, std::span<const DaemonReport> earlier) {
    const auto before =
        std::ranges::find(earlier, job.daemon.id, [](const auto& it) { return it.status.id; });
    if (before == earlier.end() || !job.is_running()) return;
    std::map<std::string, shm::Totals> totals_before;
    for (const shm::GroupStatus& group : before->status.groups)
      totals_before[group.id] = group.totals;
    shm::Totals more;
    for (const shm::GroupStatus& group : job.daemon.groups) {
      if (!job.has(group)) continue;
      more.calls += group.totals.calls - totals_before[group.id].calls;
      more.bytes += group.totals.bytes - totals_before[group.id].bytes;
    }
    const double elapsed = seconds(job.daemon.uptime - before->status.uptime);
    calls = format_number(static_cast<double>(more.calls) / elapsed);
    bytes = format_size(static_cast<std::uint64_t>(static_cast<double>(more.bytes) / elapsed));
  }

  std::string calls = "-";
  std::string bytes = "-";
};

std::string describe_state(const JobDiagnosis& job) {
  if (job.cause) {
    return fmt::format("{} for {}: {}",
                       job.is_stuck         ? "stuck"
                       : job.cause->is_idle ? "idle"
                                            : "waiting",
                       in_whole_seconds(Duration(job.cause->waited)),
                       diagnosis::Explanation(job.index, *job.cause).summary);
  }
  if (!job.is_running()) return "failed in " + job.error;
  if (job.stragglers.empty()) return "running";
  const diagnosis::JobStraggler& late = job.stragglers.front();
  return fmt::format("straggler: {} costs {:.0f}% of the time", job.index.describe(late.rank),
                     100 * late.share());
}

}  // namespace

std::string jobs_as_table(std::span<const DaemonReport> reports,
                          std::span<const DaemonReport> earlier) {
  JobDiagnoses jobs = list_jobs(reports);
  std::size_t failed = 0;
  std::erase_if(jobs, [&](const auto& it) {
    return !it->is_running() && (it->error.empty() || ++failed > kMaxFailedJobs);
  });
  if (jobs.empty()) return "no job is running\n";

  // A longer name pushes the rest of its own row aside.
  constexpr std::size_t kWidestName = 24;
  std::size_t width = 3;
  for (const auto& it : jobs) width = std::max(width, std::min(it->job.name.size(), kWidestName));
  constexpr std::string_view kRow =
      "{:<{}}  {:<12}  {:>5}  {:>5}  {:>5}  {:>6}  {:>8}  {:>7}  {:>9}  {}\n";
  std::string text = fmt::format(kRow, "JOB", width, "ID", "UID", "RANKS", "NODES", "GROUPS", "AGE",
                                 "CALLS/S", "BYTES/S", "STATE");
  for (const auto& it : jobs) {
    const Rates rates(*it, earlier);
    text += fmt::format(kRow, plain(it->job.name), width, it->job.short_id(), it->job.user,
                        it->ranks, it->nodes, it->groups, format_time(it->job.age), rates.calls,
                        rates.bytes, describe_state(*it));
  }
  return text;
}

}  // namespace huddle::cli
