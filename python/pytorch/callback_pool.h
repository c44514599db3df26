#pragma once

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <mutex>

namespace huddle::pytorch {

/// The threads that complete futures, and that finish and release calls that nobody waits for.
/// Tasks run one at a time, so that callbacks keep their order. But a task may block, even on a
/// task that is queued behind it. So the next task starts on another thread once the current one
/// has run for too long, or has called `yield_turn`.
class CallbackPool {
 public:
  using Task = std::function<void()>;

  static CallbackPool& instance();

  /// Queues a task. This never blocks, and neither runs nor destroys a task, so it may be called
  /// with locks held.
  void post(Task task);
  /// Lets the next task start, because the calling one is about to block. Outside the pool's
  /// threads it does nothing.
  static void yield_turn();

  /// Returns whether all tasks have ended in time. If they have, no task starts from then on.
  bool close_when_idle(std::chrono::milliseconds timeout);

 private:
  using Clock = std::chrono::steady_clock;

  /// Gets a thread for the next task, and starts one if none is idle.
  void wake_thread();
  void serve();
  /// Waits until the next task may start. Returns false if this thread should exit instead.
  bool await_turn(std::unique_lock<std::mutex>& lock);

  std::mutex mutex_;
  std::condition_variable work_;
  std::condition_variable drained_;
  std::deque<Task> tasks_;
  int idle_ = 0;
  int running_ = 0;
  /// How many tasks have started, which is also the number of the latest.
  std::uint64_t started_ = 0;
  /// When the next task may start even though the latest is still running.
  Clock::time_point next_start_;
  bool closed_ = false;
};

}  // namespace huddle::pytorch
