// How ranks and the daemon wake each other. Neither makes a system call while the other is awake.
#pragma once

#include <atomic>
#include <cstdint>

#include "base/clock.h"

namespace huddle::shm {

/// A word of another rank's that a waiter watches, besides the events.
struct WatchedWord {
  /// Null if there is none.
  const std::atomic<std::uint64_t>* word = nullptr;
  std::uint64_t seen = 0;
  /// What is waited for may be unable to run until the waiter yields.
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
  /// For a rank that has written a word that others may watch. That store, or a later one, must
  /// have been sequentially consistent.
  void wake_watchers() {
    if (watchers_.load() != 0) signal();
  }
  /// Stays awake until the count has moved on from `seen` or the vigil is over, which it reports,
  /// or until `until` at the latest.
  bool spin(std::uint32_t seen, const WatchedWord& watched, Time now, Time until) const;
  /// Sleeps until the same, or until `deadline`. It may return early.
  void sleep(std::uint32_t seen, const WatchedWord& watched, Time deadline);

 private:
  std::atomic<std::uint32_t> count_;
  std::atomic<std::uint32_t> sleepers_;
  /// The sleepers that watch a word.
  std::atomic<std::uint32_t> watchers_;
};

/// Says whether the daemon is polling a board. If not, a rank that has written to the board must
/// ring the group's eventfd.
///
/// Each side writes, then reads what the other wrote, so all of those accesses are sequentially
/// consistent, the rank's counters among them.
class Doorbell {
 public:
  /// For the daemon, which must look at the board once more afterwards.
  void arm() { armed_.store(1); }
  void disarm() { armed_.store(0, std::memory_order_relaxed); }
  /// For a rank, after it has written.
  void ring(int eventfd);

 private:
  std::atomic<std::uint32_t> armed_;
};

}  // namespace huddle::shm
