#pragma once

#include <algorithm>
#include <chrono>

#include "base/clock.h"

namespace huddle::daemon {

/// Spaces out a node's messages to its neighbours. The first after a quiet time goes at once, and
/// the gaps then double. So a burst of changes takes few messages, however many nodes cause it.
class Pacer {
 public:
  /// When the next message may go.
  Time next() const { return last_ + gap_; }

  void note_sent(Time now) {
    gap_ = now > last_ + 2 * kLongestGap ? kShortestGap : std::min(2 * gap_, kLongestGap);
    last_ = now;
  }

 private:
  static constexpr Duration kShortestGap = std::chrono::milliseconds(2);
  static constexpr Duration kLongestGap = std::chrono::milliseconds(64);

  Time last_;
  Duration gap_{};
};

}  // namespace huddle::daemon
