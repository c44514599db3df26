#pragma once

#include <atomic>
#include <condition_variable>
#include <cstddef>
#include <functional>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "daemon/sharing/fair_queue.h"
#include "kernels/fold.h"

namespace huddle::daemon {

/// A plan's local step, with real pointers.
class Task {
 public:
  std::vector<const std::byte*> sources;
  std::vector<std::byte*> destinations;
  std::size_t count = 0;
  /// The bytes in an element, of the wider of the two sides.
  std::size_t width = 1;
  /// Nothing for a copy.
  std::optional<kernels::Fold> fold;

  bool done() const { return unfinished_.load(std::memory_order_acquire) == 0; }
  /// Whether no thread has taken any of it yet.
  bool is_queued() const { return !is_begun_.load(std::memory_order_relaxed); }

 private:
  friend class Workers;

  void run(std::size_t begin, std::size_t end) const;

  /// The first element that no thread has taken. The workers' mutex guards it.
  std::size_t next_ = 0;
  std::atomic<std::size_t> unfinished_ = 0;
  std::atomic<bool> is_begun_ = false;
};

/// Threads that share large tasks, piece by piece and fairly among groups. The event loop is one of
/// them: it calls `help` between its other duties, so it needs no waking when a task ends.
class Workers {
 public:
  /// `threads` counts the loop's. The others start when there is first work for them.
  /// `on_job_done` is called on another thread, after each job.
  Workers(unsigned threads, std::function<void()> on_job_done)
      : max_threads_(threads - 1), on_job_done_(std::move(on_job_done)) {}
  Workers(const Workers&) = delete;
  ~Workers();

  /// Runs a small task at once, and queues a large one.
  void start(Task& task, const Share& share);
  /// Returns when no thread touches the task or its buffers, which takes at most one piece.
  void cancel(Task& task);
  /// Runs one piece, if there is one.
  bool run_one_tile();

  /// For long work that cannot be cut into pieces, which the loop must never take up. A job cannot
  /// be cancelled, so it owns all that it touches.
  void start_job(std::function<void()> job, const Share& share, std::size_t bytes);

 private:
  void keep_off_this_cpu();
  void work();
  void run_jobs();

  unsigned max_threads_;
  std::vector<std::thread> threads_;
  /// The loop's, when it last looked.
  int avoided_cpu_ = -1;
  std::mutex mutex_;
  std::condition_variable wake_;
  FairQueue<Task*> queue_;
  /// Whether the queue has anything, for those that spin.
  std::atomic<bool> busy_ = false;
  bool stopping_ = false;

  std::function<void()> on_job_done_;
  std::thread job_thread_;
  std::condition_variable job_queued_;
  FairQueue<std::pair<std::function<void()>, std::size_t>> jobs_;
};

}  // namespace huddle::daemon
