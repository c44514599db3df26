// How ranks and the daemon wake each other. Neither makes a system call while the other is awake.
#pragma once

#include <atomic>
#include <cstdint>

#include "shm/clock.h"

namespace huddle::shm {

/// Counts events in shared memory, for any number of waiting threads and processes. A waiter that
/// is killed costs later signals a system call, and nothing worse.
class EventCount {
 public:
  /// Read this before looking at the state that is waited for.
  std::uint32_t current() const { return count_.load(std::memory_order_acquire); }
  void signal();
  /// Yields the CPU until the count has moved on from `seen`, which it reports, or until `until`
  /// at the latest.
  bool spin(std::uint32_t seen, Time until) const;
  /// Sleeps until the count has moved on from `seen`, or until `deadline`. It may return early.
  void sleep(std::uint32_t seen, Time deadline);

 private:
  std::atomic<std::uint32_t> count_;
  std::atomic<std::uint32_t> sleepers_;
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
