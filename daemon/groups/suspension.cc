#include "daemon/groups/suspension.h"

#include <utility>

namespace huddle::daemon {
namespace {

/// A waiting rank that runs has a pulse ten times a second.
constexpr std::chrono::milliseconds kLongestGap{500};
/// The two clocks are not read at the same instant.
constexpr std::chrono::milliseconds kShortestPause{100};

}  // namespace

bool Suspension::have_pulses_stopped(const shm::ControlSegment& segment, Time now) {
  bool is_any_waiting = false;
  bool has_any_changed = false;
  for (std::size_t local_rank = 0; local_rank < pulses_.size(); ++local_rank) {
    const shm::SubmissionQueue& queue = segment.submission_queue(local_rank);
    const std::uint32_t pulse = queue.is_dropped.load() != 0 ? 0 : queue.pulse.load();
    is_any_waiting |= pulse % 2 != 0;
    if (pulses_[local_rank].value == pulse) continue;
    pulses_[local_rank] = {pulse, now};
    has_any_changed = true;
  }
  return is_any_waiting && !has_any_changed;
}

Duration Suspension::measure(Time now, const shm::ControlSegment* segment) {
  const Time running_time = loop_.running_time();
  const Duration running = running_time - std::exchange(last_running_time_, running_time);
  const Duration paused = now - std::exchange(last_measured_, now) - running;
  Duration suspended = paused >= kShortestPause ? paused : Duration();

  if (segment == nullptr || !have_pulses_stopped(*segment, now)) {
    stillness_ = counted_stillness_ = {};
    return suspended;
  }
  stillness_ += running;
  if (stillness_ >= kLongestGap)
    suspended += stillness_ - std::exchange(counted_stillness_, stillness_);
  return suspended;
}

}  // namespace huddle::daemon
