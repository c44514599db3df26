#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <string>
#include <thread>

#include "base/text.h"

namespace huddle {

using Clock = std::chrono::steady_clock;
using Time = Clock::time_point;
using Duration = Clock::duration;

inline constexpr Time kNever = Time::max();

/// A negative timeout means no limit, and so does one that would overflow the clock.
inline Time deadline_after(Time start, std::int64_t timeout_ms) {
  constexpr std::int64_t kCentury = 100LL * 365 * 24 * 3600 * 1000;
  if (timeout_ms < 0 || timeout_ms > kCentury) return kNever;
  return start + std::chrono::milliseconds(timeout_ms);
}

/// The timeout to give poll() or epoll_wait(), rounded up and at most a minute.
inline int milliseconds_until(Time deadline) {
  const Time now = Clock::now();
  const Duration left = std::clamp(deadline, now, now + std::chrono::minutes(1)) - now;
  return static_cast<int>(std::chrono::ceil<std::chrono::milliseconds>(left).count());
}

/// Paces a loop that polls for something that has no event: eagerly at first, then cheaply.
class Backoff {
 public:
  Backoff() = default;
  Backoff(Duration first, Duration longest) : pause_(first), longest_(longest) {}

  /// Sleeps and returns true, or returns false if the deadline has passed.
  bool pause(Time deadline) {
    const Time now = Clock::now();
    if (now >= deadline) return false;
    std::this_thread::sleep_for(std::min(pause_, deadline - now));
    pause_ = std::min(pause_ + pause_ / 2, longest_);
    return true;
  }

 private:
  Duration pause_ = std::chrono::microseconds(100);
  Duration longest_ = std::chrono::milliseconds(50);
};

/// Formats a time for a message, as in "30 s" or "0.25 s".
inline std::string in_seconds(std::int64_t milliseconds) {
  return concat(static_cast<double>(milliseconds) / 1000, " s");
}

/// Rounds a wait down for a message: to seconds, as in "60 s", or to tenths if it is under one.
inline std::string in_whole_seconds(Duration wait) {
  const auto milliseconds = std::chrono::floor<std::chrono::milliseconds>(wait).count();
  return in_seconds(milliseconds - milliseconds % (milliseconds < 1000 ? 100 : 1000));
}

}  // namespace huddle
