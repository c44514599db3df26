#pragma once

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <mutex>

namespace huddle::pytorch {

/// The threads that finish calls nobody waits for, and that complete futures. Tasks run in turn, so
/// that callbacks keep their order. A task may block, though, even on one that is behind it, so the
/// next starts on another thread when it has taken too long or steps aside.
class CallbackPool {
 public:
  using Task = std::function<void()>;

  static CallbackPool& instance();

  /// Never blocks, and neither runs nor destroys a task.
  void post(Task task);
  /// For a task that is about to block. On other threads it does nothing.
  static void yield_turn();

  /// Whether all tasks have ended in time. If so, no other starts.
  bool close_when_idle(std::chrono::milliseconds timeout);

 private:
  using Clock = std::chrono::steady_clock;

  void wake_thread();
  void serve();
  bool await_turn(std::unique_lock<std::mutex>& lock);

  std::mutex mutex_;
  std::condition_variable work_;
  std::condition_variable drained_;
  std::deque<Task> tasks_;
  int idle_ = 0;
  int running_ = 0;
  std::uint64_t started_ = 0;
  Clock::time_point next_start_;
  bool closed_ = false;
};

}  // namespace huddle::pytorch
