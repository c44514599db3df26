#pragma once

#include <atomic>
#include <condition_variable>
#include <cstddef>
#include <functional>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "daemon/runtime/hardware.h"
#include "daemon/sharing/fair_queue.h"
#include "kernels/fold.h"

namespace huddle::daemon {

/// A copy or a reduction in host memory: a plan's local step, with its spans turned into pointers.
class Task {
 public:
  std::vector<const std::byte*> sources;
  std::vector<std::byte*> destinations;
  std::size_t count = 0;
  /// The size of one element in bytes. If sources and destinations differ, it is the larger size.
  std::size_t width = 1;
  /// Empty for a copy.
  std::optional<kernels::Fold> fold;
  /// If this is not empty, each source goes to the destination in its place, and this has their
  /// bytes. The task then has one element, whose width is the mean of those.
  std::vector<std::size_t> lengths;

  bool done() const { return unfinished_.load(std::memory_order_acquire) == 0; }
  /// Whether no thread has started on the task yet.
  bool is_queued() const { return !is_begun_.load(std::memory_order_relaxed); }
  /// Whether this many of its elements take too little time to be worth sharing among threads.
  bool is_small(std::size_t elements) const;
  /// The bytes that it reads and writes for each element.
  std::size_t bytes_per_element() const { return width * (sources.size() + destinations.size()); }
  /// Does a range of the elements on this thread.
  void run(std::size_t begin, std::size_t end) const;

 private:
  friend class Workers;

  /// The first element that no thread has taken. The workers' mutex guards it.
  std::size_t next_ = 0;
  std::atomic<std::size_t> unfinished_ = 0;
  std::atomic<bool> is_begun_ = false;
};

/// A thread pool that cuts large tasks into tiles, and shares its time fairly among groups. The
/// event loop is one of the workers: it calls `run_one_tile` between its other duties, so it does
/// not need to be woken when a task ends.
class Workers {
 public:
  /// `threads` includes the event loop's thread. The others start when there are first tiles for
  /// them, each on the CPUs of one cache. `on_job_done` is called after each job, on the job's
  /// thread.
  Workers(unsigned threads, const Hardware& hardware, std::function<void()> on_job_done)
      : hardware_(hardware), max_threads_(threads - 1), on_job_done_(std::move(on_job_done)) {}
  Workers(const Workers&) = delete;
  ~Workers();

  /// Runs a small task at once if its bytes are within `budget`, which it lowers. It queues any
  /// other.
  void start(Task& task, const Share& share, std::size_t& budget);
  /// Returns once no thread touches the task or its buffers. That takes at most one tile's time.
  void cancel(Task& task);
  /// Runs one tile of a queued task. Returns false if there was none.
  bool run_one_tile();

  /// Queues long work that cannot be cut into tiles. Jobs have a thread of their own, so that they
  /// never hold up the event loop. A job cannot be cancelled, so it must own all that it touches.
  void start_job(std::function<void()> job, const Share& share, std::size_t bytes);

 private:
  void add_threads(std::size_t wanted);
  void place_thread(std::size_t number);
  void keep_off_this_cpu();
  void work();
  void run_jobs();

  const Hardware& hardware_;
  unsigned max_threads_;
  /// The CPUs of each thread, once the first has started.
  std::vector<cpu_set_t> places_;
  std::vector<std::thread> threads_;
  /// The CPU that the event loop was last seen on.
  int avoided_cpu_ = -1;
  std::mutex mutex_;
  std::condition_variable wake_;
  FairQueue<Task*> queue_;
  /// Whether `queue_` holds any task. Spinning threads read this without the mutex.
  std::atomic<bool> busy_ = false;
  /// How many tiles have been queued since it was last empty.
  std::size_t tiles_ = 0;
  bool stopping_ = false;

  std::function<void()> on_job_done_;
  std::thread job_thread_;
  std::condition_variable job_queued_;
  FairQueue<std::pair<std::function<void()>, std::size_t>> jobs_;
};

}  // namespace huddle::daemon
