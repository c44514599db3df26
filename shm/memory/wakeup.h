// How ranks and the daemon wake each other. Neither makes a system call while the other is awake.
#pragma once

#include <atomic>
#include <cstdint>

#include "base/clock.h"

namespace huddle::shm {

/// A word in another rank's LaneArea. A waiter wakes when it changes, as well as on events.
struct WatchedWord {
  /// Null if the waiter watches nothing.
  const std::atomic<std::uint64_t>* word = nullptr;
  std::uint64_t seen = 0;
  /// The other rank may share the waiter's CPU, and so be unable to run until the waiter yields.
  bool needs_this_cpu = false;

  bool is_over() const { return word != nullptr && word->load() != seen; }
};

/// Counts events in shared memory, for any number of waiting threads and processes. A waiter that
/// is killed costs later signals a system call, and nothing worse.
class EventCount {
 public:
  /// Read this before looking at the state that is waited for.
  std::uint32_t current() const { return count_.load(std::memory_order_acquire); }
  void signal();
  /// A rank calls this after it has written a word that others may watch. That store, or a later
  /// one, must have been sequentially consistent.
  void wake_watchers() {
    if (watchers_.load() != 0) signal();
  }
  /// Spins until the count differs from `seen` or the watched word changes, and then returns true.
  /// Returns false at `until`, or sooner if the CPUs are too busy for spinning.
  bool spin(std::uint32_t seen, const WatchedWord& watched, Time now, Time until) const;
  /// Sleeps until either of those changes, or until `deadline`. It may return early.
  void sleep(std::uint32_t seen, const WatchedWord& watched, Time deadline);

 private:
  std::atomic<std::uint32_t> count_;
  std::atomic<std::uint32_t> sleepers_;
  /// How many of the sleepers watch a word.
  std::atomic<std::uint32_t> watchers_;
};

/// Says whether the daemon is polling a control segment. If not, a rank that has written to the
/// segment must ring the group's eventfd.
///
/// Each side writes, then reads what the other wrote, so all of those accesses are sequentially
/// consistent, the rank's counters among them.
class Doorbell {
 public:
  /// The daemon calls this before it sleeps, and must then poll the segment once more.
  void arm() { armed_.store(1); }
  void disarm() { armed_.store(0, std::memory_order_relaxed); }
  /// A rank calls this after it has written.
  void ring(int eventfd);

 private:
  std::atomic<std::uint32_t> armed_;
};

}  // namespace huddle::shm
