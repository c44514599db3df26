#pragma once

#include <algorithm>

#include "base/clock.h"
#include "shm/messages/status.h"

namespace huddle::daemon {

using shm::Phase;

/// Splits one call's time into phases, such as waiting, reducing and network. It reads the clock
/// only when the phase changes.
class Stopwatch {
 public:
  Stopwatch() = default;
  explicit Stopwatch(Time start) : start_(start), since_(start) {}

  Time start() const { return start_; }

  void enter(Phase phase) {
    if (phase != phase_) enter(phase, Clock::now());
  }
  void enter(Phase phase, Time now) {
    now = std::max(now, since_);
    of(phase_) += (now - since_).count();
    since_ = now;
    phase_ = phase;
  }

  /// Counts all time before `arrival` as waiting. This is for when it turns out that a rank on
  /// another node made the call only then, so that nothing this node did earlier delayed the call.
  void recount_until(Time arrival) {
    enter(phase_, Clock::now());
    std::int64_t owed =
        (std::clamp(arrival, start_, since_) - start_).count() - of(Phase::kWaiting);
    // Take the time from the phases in the order in which a call goes through them.
    for (const Phase phase :
         {Phase::kQueueing, Phase::kCopying, Phase::kReducing, Phase::kNetwork}) {
      const std::int64_t taken = std::clamp<std::int64_t>(owed, 0, of(phase));
      of(phase) -= taken;
      of(Phase::kWaiting) += taken;
      owed -= taken;
    }
  }

  /// Counts time as reducing that has passed as waiting for the network. This is for a reduction
  /// that the transport has run.
  void recount_as_reducing(Duration time) {
    enter(phase_, Clock::now());
    const std::int64_t taken = std::min<std::int64_t>(time.count(), of(Phase::kNetwork));
    of(Phase::kNetwork) -= taken;
    of(Phase::kReducing) += taken;
  }

  /// Ends the current phase, and writes the times into `entry`.
  void stop(shm::TraceEntry& entry) {
    enter(phase_, Clock::now());
    entry.start = start_.time_since_epoch().count();
    entry.duration = (since_ - start_).count();
    entry.phases = times_;
  }

 private:
  std::int64_t& of(Phase phase) { return times_[static_cast<std::size_t>(phase)]; }

  Time start_;
  Time since_;
  Phase phase_ = Phase::kWaiting;
  shm::PhaseTimes times_{};
};

}  // namespace huddle::daemon
