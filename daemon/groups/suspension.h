#pragma once

#include <vector>

#include "daemon/runtime/event_loop.h"
#include "shm/memory/control_segment.h"

namespace huddle::daemon {

/// Measures how long a group has been suspended on this node. That time counts towards no timeout,
/// because whoever the group waits for has probably been suspended too.
///
/// A group is suspended while the daemon stands still, and while a rank that waits for a
/// call does and no other waits or tests. A rank shows that it runs by changing its `pulse` in the
/// control segment.
class Suspension {
 public:
  Suspension(EventLoop& loop, std::size_t local_ranks)
      : loop_(loop), pulses_(local_ranks), last_running_time_(loop.running_time()) {}

  /// Returns the time that the group has spent suspended since the last call. Call it at every
  /// heartbeat. `segment` is null unless the group is running.
  Duration measure(Time now, const shm::ControlSegment* segment);

 private:
  bool have_pulses_stopped(const shm::ControlSegment& segment);

  EventLoop& loop_;
  /// By local rank.
  std::vector<std::uint32_t> pulses_;
  Time last_measured_ = Clock::now();
  Time last_running_time_;
  /// How long the pulses have stood still, and how much of that has been returned.
  Duration stillness_{};
  Duration counted_stillness_{};
};

}  // namespace huddle::daemon
