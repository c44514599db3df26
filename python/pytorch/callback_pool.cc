#include "python/pytorch/callback_pool.h"

#include <system_error>
#include <utility>

#include "python/pytorch/process.h"

namespace huddle::pytorch {
namespace {

/// How long a task runs before the next one starts beside it. A callback may have to wait for the
/// GIL, so this is several times Python's switch interval of 5 ms.
constexpr std::chrono::milliseconds kLongestTurn{20};
/// How many idle threads are kept: one to run tasks, and one to take over when a task blocks.
constexpr int kThreadsKept = 2;

/// The number of the task that this thread is running, or 0.
thread_local std::uint64_t current_task = 0;

}  // namespace

CallbackPool& CallbackPool::instance() { return per_process<CallbackPool>(); }

void CallbackPool::post(Task task) {
  const std::lock_guard lock(mutex_);
  tasks_.push_back(std::move(task));
  wake_thread();
}

void CallbackPool::yield_turn() {
  if (current_task == 0) return;
  CallbackPool& pool = instance();
  const std::lock_guard lock(pool.mutex_);
  if (current_task != pool.started_) return;
  pool.next_start_ = {};
  pool.wake_thread();
}

bool CallbackPool::close_when_idle(std::chrono::milliseconds timeout) {
  std::unique_lock lock(mutex_);
  if (drained_.wait_for(lock, timeout, [this] { return tasks_.empty() && running_ == 0; })) {
    closed_ = true;
  }
  return closed_;
}

void CallbackPool::wake_thread() {
  if (tasks_.empty() || closed_) return;
  if (idle_ != 0) return work_.notify_one();
  try {
    start_thread("huddle-callback", [this] { serve(); });
    ++idle_;
  } catch (const std::system_error&) {
    // The task waits for a thread that is busy now, or for the next attempt.
  }
}

bool CallbackPool::await_turn(std::unique_lock<std::mutex>& lock) {
  while (!closed_) {
    if (tasks_.empty()) {
      if (running_ == 0) drained_.notify_all();
      if (idle_ > kThreadsKept) break;
      work_.wait(lock);
    } else if (const Clock::time_point turn = next_start_; Clock::now() < turn) {
      work_.wait_until(lock, turn);
    } else {
      return true;
    }
  }
  return false;
}

void CallbackPool::serve() {
  std::unique_lock lock(mutex_);
  while (await_turn(lock)) {
    Task task = std::move(tasks_.front());
    tasks_.pop_front();
    --idle_;
    ++running_;
    current_task = ++started_;
    next_start_ = Clock::now() + kLongestTurn;
    wake_thread();

    lock.unlock();
    task();
    task = nullptr;
    lock.lock();

    if (std::exchange(current_task, 0) == started_) next_start_ = {};
    --running_;
    ++idle_;
  }
  --idle_;
}

}  // namespace huddle::pytorch
