#include "libclient/group/daemon_watchdog.h"

#include <algorithm>

namespace huddle::client {
namespace {

constexpr auto kFrozenAfter = 4 * shm::kLongestHeartbeatInterval;
constexpr std::chrono::milliseconds kLongestGap{250};

}  // namespace

void DaemonWatchdog::check(Time now, Operation* most_urgent) {
  last_check_ = now;
  if (most_urgent == nullptr) {
    silence_ = {};
    heartbeat_read_at_ = now;
  }
  if (const std::optional<StatusError> loss = check_heartbeat(now)) {
    context_.queues().request_abort(shm::AbortReason::kDaemonSilent);
    context_.daemon().await_delivery_on_leaving({});
    context_.errors().give_up(*loss, /*are_buffers_released=*/context_.daemon().closed());
    return;
  }
  if (silence_ < kFrozenAfter) {
    warned_silence_ = {};
  } else if (most_urgent != nullptr) {
    warn_of_silence(*most_urgent);
  }
  // A daemon that runs reports timeouts itself, and knows when a suspension has put them off.
  if (most_urgent != nullptr && most_urgent->deadline <= now && silence_ >= kFrozenAfter) {
    context_.queues().request_abort(shm::AbortReason::kCallOverdue);
    context_.daemon().await_delivery_on_leaving({});
    context_.errors().give_up(
        timeout_error(most_urgent->timeout_ms, context_.daemon().describe() + " does not answer",
                      kNobody),
        /*are_buffers_released=*/false);
  }
}

// Any other cause is found by a daemon. So is this one, if the group has other nodes.
void DaemonWatchdog::warn_of_silence(Operation& operation) {
  const shm::Roster& roster = context_.roster();
  const Duration due = deadline_after(Time(), roster.job.warn_after_ms) - Time();
  if (roster.nodes.size() != 1 || silence_ < std::max(due, 2 * warned_silence_)) return;
  if (warned_silence_ == Duration() && !context_.queues().claim_warning_of(last_heartbeat_)) return;
  warned_silence_ = silence_;
  const std::string cause =
      concat(context_.daemon().describe(), " on ", roster.nodes.front()->host,
             " is frozen, and holds up ", operation.title(), " in group ", quote(roster.name));
  RankContext::warn(operation, silence_, roster.job.has_waited(silence_, cause));
}

std::optional<StatusError> DaemonWatchdog::check_heartbeat(Time now) {
  const Connection& daemon = context_.daemon();
  if (daemon.closed()) {
    // A daemon that is alive sets this before it closes the connection.
    const bool has_dropped_rank = context_.queues().submissions().is_dropped.load() != 0;
    return StatusError(
        HUDDLE_ERROR_DAEMON_LOST,
        daemon.describe() + (has_dropped_rank ? " has stopped, or dropped this rank" : " died"));
  }
  const std::chrono::milliseconds limit = context_.peer_timeout();
  const std::uint32_t heartbeat =
      context_.queues().completions().heartbeat.load(std::memory_order_relaxed);
  // A long gap between two readings counts for little, because the whole machine or the whole job
  // may have been paused.
  const auto gap = std::min<Duration>(now - std::exchange(heartbeat_read_at_, now), kLongestGap);
  silence_ = std::exchange(last_heartbeat_, heartbeat) == heartbeat ? silence_ + gap : Duration();
  // The heartbeat may have stood still for one interval before the daemon froze.
  if (silence_ < limit + shm::kLongestHeartbeatInterval) return std::nullopt;
  return StatusError(HUDDLE_ERROR_DAEMON_LOST,
                     concat(daemon.describe(), " has been frozen for ", in_seconds(limit.count())));
}

}  // namespace huddle::client
