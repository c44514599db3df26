#include <algorithm>
#include <set>

#include "diagnosis/explanation.h"
#include "diagnosis/format.h"
#include "diagnosis/records/record.h"
#include "diagnosis/straggler.h"

namespace huddle::diagnosis {
namespace {

/// Times come from other nodes, so they are brought into a range in which sums cannot overflow.
std::int64_t bounded(std::int64_t time) { return std::clamp(time, INT64_MIN / 16, INT64_MAX / 16); }

void add_calls(const shm::GroupPart& part, std::uint32_t group, std::int64_t now,
               std::vector<Record::Call>& calls) {
  auto arrival = part.arrivals.begin();
  for (const shm::TraceEntry& entry : part.trace) {
    const std::int64_t start = bounded(entry.start) - now;
    Record::Call call{
        .group = group,
        .op = std::string(name(entry.op)),
        .bytes = entry.bytes,
        .status = entry.status == HUDDLE_PENDING ? "pending" : status_name(entry.status),
        .end = start + bounded(entry.duration)};
    std::ranges::transform(entry.phases, call.phases.begin(),
                           [](std::int64_t it) { return std::max<std::int64_t>(bounded(it), 0); });
    if (is_p2p(entry.op)) {
      call.peer = part.global_rank(entry.peer);
      call.tag = entry.tag;
      call.arrivals.emplace_back(part.global_rank(entry.rank), call.end - bounded(entry.cost));
    } else {
      call.number = entry.number + 1;
      for (const shm::RankStatus& rank : part.view.ranks) {
        const std::int64_t offset = arrival != part.arrivals.end() ? bounded(*arrival++) : -1;
        if (offset >= 0) call.arrivals.emplace_back(part.global_rank(rank.rank), start + offset);
      }
    }
    calls.push_back(std::move(call));
  }
}

void add_groups_and_calls(const shm::JobStatus& job, Record& record) {
  std::map<std::string, std::uint32_t> places;
  for (const shm::JobNode& node : job.nodes) {
    for (const shm::GroupPart& part : node.groups) {
      if (part.trace.empty() && part.state != shm::GroupSummary::State::kFailed) continue;
      const auto [place, is_new] = places.emplace(part.id, record.groups.size());
      if (is_new) {
        record.groups.push_back({plain(part.name), plain(part.id), format_members(part),
                                 std::string(name(part.state))});
      }
      add_calls(part, place->second, job.now, record.calls);
    }
  }
  std::ranges::stable_sort(record.calls, {}, &Record::Call::end);
}

void add_ranks(const shm::JobStatus& job, const JobIndex& index,
               const std::map<std::int32_t, std::string>& roles, Record& record) {
  for (const shm::JobNode& node : job.nodes) {
    if (node.presence != shm::JobNode::Presence::kAnswered) {
      record.missing_hosts.push_back(static_cast<std::uint32_t>(record.hosts.size()));
    }
    record.hosts.push_back(plain(node.host));
  }
  for (const auto& [number, rank] : index.ranks) {
    record.ranks.push_back({number, rank.process->pid,
                            static_cast<std::uint32_t>(rank.node - job.nodes.data()),
                            roles.contains(number) ? roles.at(number) : ""});
  }
}

std::map<std::int32_t, std::string> roles_in(const RootCause& cause) {
  std::map<std::int32_t, std::string> roles;
  for (const RootCause::Victim& victim : cause.victims) roles[victim.rank] = "victim";
  for (const RootCause::Culprit& culprit : cause.culprits) {
    if (culprit.fault != WaitGraph::Fault::kUnderWay) roles[culprit.rank] = "culprit";
  }
  return roles;
}

/// Whether a failure came of the wait. A user who gives up on a job kills ranks that are innocent.
bool explains(const RootCause& cause, const StatusError& error, const shm::JobInfo& job) {
  constexpr std::int64_t kLongWaitMs = 5000;
  return error.status == HUDDLE_ERROR_TIMEOUT ||
         (error.status == HUDDLE_ERROR_ABORTED && !cause.is_idle) ||
         cause.is_stuck(std::min(job.stuck_after_ms(), kLongWaitMs));
}

bool is_departure(const StatusError& error) {
  return error.status == HUDDLE_ERROR_RANK_LOST || error.status == HUDDLE_ERROR_ABORTED;
}

/// The ranks that have had a call or a join fail because of another rank.
std::set<std::int32_t> victims_of_failures(const shm::JobStatus& job) {
  std::set<std::int32_t> victims;
  for (const shm::JobNode& node : job.nodes) {
    for (const shm::JobFailure& it : node.failures)
      victims.insert(it.victims.begin(), it.victims.end());
  }
  return victims;
}

/// The failure that the others follow from. A rank's departure after an error of its own is not
/// that, though the news of it may have come first.
std::optional<StatusError> first_failure(const shm::JobStatus& job,
                                         const std::set<std::int32_t>& victims) {
  std::vector<const shm::JobFailure*> all;
  std::set<std::int32_t> in_error = victims;
  for (const shm::JobNode& node : job.nodes) {
    for (const shm::JobFailure& failure : node.failures) {
      all.push_back(&failure);
      if (!is_departure(failure.error)) in_error.insert(failure.error.culprit);
    }
  }
  if (all.empty()) return std::nullopt;
  const auto order = [&](const shm::JobFailure* it) {
    return std::pair(!is_departure(it->error) || !in_error.contains(it->error.culprit), it->age);
  };
  return std::ranges::max(all, {}, order)->error;
}

/// An error numbers the ranks as its group does, so this starts with the global rank.
std::string describe_error(const StatusError& error, bool was_stuck) {
  if (error.culprit == kNobody || was_stuck) return plain(error.message);
  return plain(concat("rank ", error.culprit, " is at fault: ", error.message));
}

}  // namespace

Record make_record(const shm::JobStatus& job, bool has_failed) {
  const std::set<std::int32_t> victims = victims_of_failures(job);
  const std::optional<StatusError> error = first_failure(job, victims);
  const JobIndex index(job);
  std::optional<RootCause> cause =
      find_root_cause(index, has_failed ? Calls::kPendingOrFailed : Calls::kPending);
  // A node that has not told its part would be blamed for the waits of those that have.
  if (cause && cause->culprits.front().fault == WaitGraph::Fault::kGone) cause.reset();
  // A rank whose join has just failed no longer waits, but is not to blame for that.
  if (has_failed && cause && !cause->is_cycle && victims.contains(cause->culprits.front().rank) &&
      cause->culprits.front().call.op == shm::Op::kJoin) {
    cause.reset();
  }
  const bool was_stuck = cause && (has_failed && error ? explains(*cause, *error, job)
                                                       : cause->is_stuck(job.stuck_after_ms()));
  Record record{.job = plain(job.name),
                .id = job.short_id(),
                .identity = plain(job.identity),
                .state = has_failed  ? "failed"
                         : was_stuck ? "stuck"
                                     : "running",
                .unix_time = std::chrono::system_clock::to_time_t(std::chrono::system_clock::now()),
                .error = error ? describe_error(*error, was_stuck) : "",
                .was_stuck = was_stuck};
  std::map<std::int32_t, std::string> roles;
  if (cause && (was_stuck || !cause->is_idle)) roles = roles_in(*cause);
  if (has_failed && error && !was_stuck) {
    const char* role = roles.empty() ? "culprit" : "lost";
    if (roles[error->culprit] != "culprit") roles[error->culprit] = role;
  }
  if (cause) {
    const Explanation explanation(index, *cause);
    record.root_cause = explanation.details;
    record.root_cause.insert(record.root_cause.begin(),
                             job.has_waited(Duration(cause->waited), explanation.summary));
  }
  if (const std::vector<JobStraggler> late = find_stragglers(index); !late.empty()) {
    record.straggler = format_straggler(index, late.front());
  }
  add_ranks(job, index, roles, record);
  add_groups_and_calls(job, record);
  return record;
}

}  // namespace huddle::diagnosis
