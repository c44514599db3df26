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
  /// For how long the rank's pulse has been `pulse`, as far as the measurements show.
  Duration stillness_of(std::size_t local_rank, std::uint32_t pulse, Time now) const {
    const Pulse& seen = pulses_[local_rank];
    return pulse == seen.value ? now - seen.since : Duration();
  }

 private:
  struct Pulse {
    std::uint32_t value = 0;
    Time since;
  };

  bool have_pulses_stopped(const shm::ControlSegment& segment, Time now);

  EventLoop& loop_;
  /// By local rank.
  std::vector<Pulse> pulses_;
  Time last_measured_ = Clock::now();
  Time last_running_time_;
  /// How long the pulses have stood still, and how much of that has been returned.
  Duration stillness_{};
  Duration counted_stillness_{};
};

}  // namespace huddle::daemon
