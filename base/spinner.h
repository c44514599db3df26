#pragma once

#include <sched.h>

#include <algorithm>
#include <utility>

#include "base/clock.h"

namespace huddle {

/// One thread's policy for waiting without sleeping.
///
/// It yields, because what it waits for may need its CPU. But a process that only computes keeps a
/// CPU that is yielded to it for a whole time slice, whereas a sleeper that is woken gets it back
/// at once. So after a long yield, this thread sleeps instead for a while, and for longer
/// each time until it has spun undisturbed again. One long yield alone says little: a rank that has
/// got its result goes on to compute.
///
/// Where a rank and its daemon share a core, or there are more ranks than cores, neither holding
/// the CPU nor sleeping sooner is any faster.
class Spinner {
 public:
  bool should_spin(Time now) const { return now >= sleep_until_; }

  /// Yields the CPU, and returns the time after that.
  Time yield(Time now) {
    sched_yield();
    const Time after = Clock::now();
    if (after - now <= kLongYield) {
      ++short_yields_;
      return after;
    }
    const bool is_alone = std::exchange(short_yields_, 0) > kUndisturbed;
    sleep_time_ = is_alone ? kLongYield : std::min(4 * sleep_time_, kMaxSleepTime);
    sleep_until_ = after + sleep_time_;
    return after;
  }

 private:
  static constexpr std::chrono::milliseconds kLongYield{1};
  static constexpr std::chrono::milliseconds kMaxSleepTime{50};
  static constexpr std::uint64_t kUndisturbed = 64;

  std::uint64_t short_yields_ = 0;
  std::chrono::milliseconds sleep_time_ = kLongYield;
  Time sleep_until_;
};

}  // namespace huddle
