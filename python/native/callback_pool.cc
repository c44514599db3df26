#include "python/native/callback_pool.h"

#include <system_error>
#include <utility>

#include "python/native/process.h"

namespace huddle::pytorch {
namespace {

/// Several of Python's 5 ms turns with the GIL, which a callback may have to wait for.
constexpr std::chrono::milliseconds kLongestTurn{20};
/// One to run tasks, and one to take over from it.
constexpr int kThreadsKept = 2;

/// The number of the task that this thread is running, or 0.
thread_local std::uint64_t current_task = 0;

}  // namespace

CallbackPool& CallbackPool::instance() { return per_process<CallbackPool>(); }

void CallbackPool::post(Task task) {
  const std::lock_guard lock(mutex_);
  tasks_.push_back(std::move(task));
  summon();
}

void CallbackPool::step_aside() {
  if (current_task == 0) return;
  CallbackPool& relay = instance();
  const std::lock_guard lock(relay.mutex_);
  if (current_task != relay.started_) return;
  relay.next_start_ = {};
  relay.summon();
}

bool CallbackPool::close_when_idle(std::chrono::milliseconds patience) {
  std::unique_lock lock(mutex_);
  if (drained_.wait_for(lock, patience, [this] { return tasks_.empty() && running_ == 0; })) {
    closed_ = true;
  }
  return closed_;
}

void CallbackPool::summon() {
  if (tasks_.empty() || closed_) return;
  if (idle_ != 0) return work_.notify_one();
  try {
    start_thread("huddle-relay", [this] { serve(); });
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
    summon();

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
