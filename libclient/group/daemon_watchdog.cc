#include "libclient/group/daemon_watchdog.h"

#include <algorithm>

namespace huddle::client {

void DaemonWatchdog::check(Time now, const Operation* most_urgent) {
  // It is the daemon that reports timeouts, and it may take a second to find out whom to blame.
  constexpr std::chrono::seconds kTimeoutGrace{2};
  last_check_ = now;
  if (const std::optional<StatusError> loss = check_heartbeat(now)) {
    context_.queues().request_abort(shm::AbortReason::kDaemonSilent);
    context_.errors().give_up(*loss, /*are_buffers_released=*/context_.daemon().closed());
    return;
  }
  // The grace runs from now, not from the deadline, since this process may have been stopped too.
  const bool is_overdue = most_urgent != nullptr && most_urgent->deadline <= now;
  overdue_since_ = is_overdue ? std::min(overdue_since_, now) : kNever;
  if (is_overdue && overdue_since_ <= now - kTimeoutGrace) {
    context_.queues().request_abort(shm::AbortReason::kCallOverdue);
    context_.errors().give_up(
        timeout_error(most_urgent->timeout_ms, context_.daemon().describe() + " does not answer",
                      kNobody),
        /*are_buffers_released=*/false);
  }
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
  const std::chrono::milliseconds limit = context_.longest_silence();
  const std::uint32_t heartbeat =
      context_.queues().completions().heartbeat.load(std::memory_order_relaxed);
  // A long gap between two readings counts for little, because the whole machine or the whole job
  // may have been paused.
  const auto gap = std::min<Duration>(now - std::exchange(heartbeat_read_at_, now), limit / 4);
  silence_ = std::exchange(last_heartbeat_, heartbeat) == heartbeat ? silence_ + gap : Duration();
  if (silence_ < limit) return std::nullopt;
  return StatusError(HUDDLE_ERROR_DAEMON_LOST,
                     concat(daemon.describe(), " has been frozen for ", in_seconds(limit.count())));
}

}  // namespace huddle::client
