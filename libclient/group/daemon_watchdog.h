#pragma once

#include <optional>

#include "libclient/call/rank_context.h"

namespace huddle::client {

/// Finds a daemon that has died, or that stays frozen while a call waits out the peer timeout or
/// its own, and then fails the group on this rank. It has no thread: whoever waits for a call runs
/// `check`. The group's mutex guards it.
class DaemonWatchdog {
 public:
  explicit DaemonWatchdog(RankContext& context) : context_(context) {}

  /// When a thread that is waiting should next call `check`.
  Time next_check() const { return last_check_ + std::chrono::milliseconds(100); }
  /// The same for `check_connection`. It is sooner, because calls in the lane succeed without the
  /// daemon, and would not notice by themselves that it has gone.
  Time next_check_in_lane() const { return next_check_in_lane_; }

  /// `most_urgent` is the operation with the earliest deadline among those that are waiting for the
  /// daemon. If it is null, a frozen daemon does no harm.
  void check(Time now, Operation* most_urgent);
  /// For a thread that starts a call in the lane. It finds only a daemon that has died, and does
  /// nothing before `next_check_in_lane`.
  void check_connection(Time now) {
    if (now < next_check_in_lane_) return;
    next_check_in_lane_ = now + context_.queues().time_for_turns();
    if (context_.daemon().closed()) check(now, nullptr);
  }
  /// Returns an error if the daemon has died, or if its heartbeat has stood still for too long over
  /// the calls to this function. It does not fail the group.
  std::optional<StatusError> check_heartbeat(Time now);

 private:
  void warn_of_silence(Operation& operation);

  RankContext& context_;
  Time last_check_;
  Time next_check_in_lane_;

  std::uint32_t last_heartbeat_ = 0;
  Time heartbeat_read_at_ = Clock::now();
  Duration silence_{};
  /// The silence at which this rank last warned of it, or 0.
  Duration warned_silence_{};
};

}  // namespace huddle::client
