#include "daemon/datapath/workers.h"

#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <cstring>
#include <system_error>
#include <utility>

#include "base/clock.h"

namespace huddle::daemon {
namespace {

// Both limits count the bytes that are read and written, over all of a task's buffers.
constexpr std::size_t kMaxInlineBytes = 1 << 20;
constexpr std::size_t kTileBytes = 512 << 10;
/// A tile starts at a multiple of this many elements, so it starts on a cache line in every buffer
/// that itself does.
constexpr std::size_t kTileAlignment = 4096;
constexpr auto kSpin = std::chrono::microseconds(50);

/// With hundreds of buffers, so many elements would take milliseconds.
constexpr std::size_t kFinestTileAlignment = 64;

std::size_t tile_elements(const Task& task) {
  const std::size_t elements = kTileBytes / task.bytes_per_element();
  const std::size_t alignment = elements >= kTileAlignment ? kTileAlignment : kFinestTileAlignment;
  return std::max(alignment, elements / alignment * alignment);
}

}  // namespace

bool Task::is_small(std::size_t elements) const {
  return elements * bytes_per_element() <= kMaxInlineBytes;
}

void Task::run(std::size_t begin, std::size_t end) const {
  if (fold) {
    kernels::run(*fold, begin, end);
    return;
  }
  for (std::size_t i = 0; i < lengths.size(); ++i)
    std::memmove(destinations[i], sources[i], lengths[i]);
  if (!lengths.empty()) return;
  const std::byte* source = sources.front();
  for (std::byte* destination : destinations) {
    if (destination == source) continue;
    std::memmove(destination + begin * width, source + begin * width, (end - begin) * width);
  }
}

Workers::~Workers() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  wake_.notify_all();
  job_queued_.notify_all();
  for (std::thread& thread : threads_) thread.join();
  if (job_thread_.joinable()) job_thread_.join();
}

void Workers::start(Task& task, const Share& share, std::size_t& budget) {
  if (const std::size_t bytes = task.count * task.bytes_per_element();
      task.is_small(task.count) && bytes <= budget) {
    budget -= bytes;
    return task.run(0, task.count);
  }
  const std::size_t tiles = (task.count - 1) / tile_elements(task) + 1;
  {
    const std::lock_guard lock(mutex_);
    task.next_ = 0;
    task.is_begun_.store(false, std::memory_order_relaxed);
    task.unfinished_ = task.count;
    tiles_ = (queue_.empty() ? 0 : tiles_) + tiles;
    queue_.push(share, &task);
    busy_ = true;
  }
  add_threads(tiles_);
  keep_off_this_cpu();
  for (std::size_t i = 0; i < std::min(tiles, threads_.size()); ++i) wake_.notify_one();
}

void Workers::add_threads(std::size_t wanted) {
  if (threads_.size() >= std::min<std::size_t>(wanted, max_threads_)) return;
  if (cpu_set_t allowed; places_.empty() && sched_getaffinity(0, sizeof allowed, &allowed) == 0) {
    places_ = hardware_.spread_over(allowed);
  }
  try {
    while (threads_.size() < std::min<std::size_t>(wanted, max_threads_)) {
      threads_.emplace_back(&Workers::work, this);
      place_thread(threads_.size() - 1);
    }
  } catch (const std::system_error&) {
    max_threads_ = static_cast<unsigned>(threads_.size());
  }
}

void Workers::place_thread(std::size_t number) {
  if (places_.empty()) return;
  cpu_set_t cpus = places_[number % places_.size()];
  if (avoided_cpu_ >= 0) CPU_CLR(avoided_cpu_, &cpus);
  // The event loop has taken this cache's only CPU. There is one place more than there are threads.
  if (CPU_COUNT(&cpus) == 0) cpus = places_.back();
  pthread_setaffinity_np(threads_[number].native_handle(), sizeof cpus, &cpus);
}

// A worker is woken just as the ranks are about to sleep, when no CPU looks idle. The kernel would
// often queue it on the event loop's CPU, and take milliseconds to move it to one that had become
// free.
void Workers::keep_off_this_cpu() {
  const int cpu = sched_getcpu();
  const int before = std::exchange(avoided_cpu_, cpu);
  for (std::size_t i = 0; cpu != before && !places_.empty() && i < threads_.size(); ++i) {
    const cpu_set_t& place = places_[i % places_.size()];
    const auto has = [&](int it) { return it >= 0 && CPU_ISSET(it, &place); };
    if (has(cpu) || has(before)) place_thread(i);
  }
}

void Workers::cancel(Task& task) {
  if (task.done()) return;
  {
    const std::lock_guard lock(mutex_);
    queue_.erase_if([&](const Task* it) { return it == &task; });
    busy_ = !queue_.empty();
    task.unfinished_ -= task.count - std::exchange(task.next_, task.count);
  }
  while (!task.done()) std::this_thread::yield();
}

bool Workers::run_one_tile() {
  if (!busy_.load(std::memory_order_relaxed)) return false;
  std::unique_lock lock(mutex_);
  if (queue_.empty()) return false;
  Task* task = nullptr;
  std::size_t begin = 0;
  std::size_t end = 0;
  queue_.serve_next([&](Task* next, std::size_t& bytes) {
    task = next;
    task->is_begun_.store(true, std::memory_order_relaxed);
    begin = task->next_;
    end = task->next_ = std::min(task->count, begin + tile_elements(*task));
    bytes = (end - begin) * task->bytes_per_element();
    return end == task->count;
  });
  busy_ = !queue_.empty();
  lock.unlock();

  task->run(begin, end);
  // The event loop may reuse the task as soon as this count reaches 0.
  task->unfinished_.fetch_sub(end - begin, std::memory_order_release);
  return true;
}

void Workers::start_job(std::function<void()> job, const Share& share, std::size_t bytes) {
  try {
    if (!job_thread_.joinable()) job_thread_ = std::thread(&Workers::run_jobs, this);
  } catch (const std::system_error&) {
    job();
    return;
  }
  const std::lock_guard lock(mutex_);
  jobs_.push(share, {std::move(job), bytes});
  job_queued_.notify_one();
}

void Workers::run_jobs() {
  pthread_setname_np(pthread_self(), "huddled-jobs");
  std::unique_lock lock(mutex_);
  for (;;) {
    job_queued_.wait(lock, [this] { return stopping_ || !jobs_.empty(); });
    if (stopping_) return;
    std::function<void()> job;
    jobs_.serve_next([&](auto& next, std::size_t& bytes) {
      std::tie(job, bytes) = std::move(next);
      return true;
    });
    lock.unlock();
    std::exchange(job, nullptr)();
    on_job_done_();
    lock.lock();
  }
}

void Workers::work() {
  pthread_setname_np(pthread_self(), "huddled-worker");
  for (;;) {
    while (run_one_tile()) {
    }
    const Time until = Clock::now() + kSpin;
    while (!busy_ && Clock::now() < until) std::this_thread::yield();
    std::unique_lock lock(mutex_);
    wake_.wait(lock, [this] { return stopping_ || !queue_.empty(); });
    if (stopping_) return;
  }
}

}  // namespace huddle::daemon
