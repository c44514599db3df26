#pragma once

#include <algorithm>

#include "base/clock.h"
#include "shm/messages/status.h"

namespace huddle::daemon {

using shm::Phase;

/// Splits one call's time into phases. It reads the clock only when the phase changes.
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

  /// It has turned out that a rank of another node called only at `arrival`. Whatever this node did
  /// before then held nobody up, so that time was all waiting.
  void recount_until(Time arrival) {
    enter(phase_, Clock::now());
    std::int64_t owed =
        (std::clamp(arrival, start_, since_) - start_).count() - of(Phase::kWaiting);
    // In the order in which they come.
    for (const Phase phase :
         {Phase::kQueueing, Phase::kCopying, Phase::kReducing, Phase::kNetwork}) {
      const std::int64_t taken = std::clamp<std::int64_t>(owed, 0, of(phase));
      of(phase) -= taken;
      of(Phase::kWaiting) += taken;
      owed -= taken;
    }
  }

  /// Fills in the entry's times.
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
