#include "libclient/group/progress_thread.h"

#include <pthread.h>

#include <set>
#include <vector>

#include "base/blocked_signals.h"
#include "libclient/process/forks.h"

namespace huddle::client {
namespace {

constexpr std::chrono::microseconds kNap{200};

/// Those whose threads have been started. fork_mutex() guards it.
std::set<const ProgressThread*>& started() {
  static auto* const threads = new std::set<const ProgressThread*>;
  return *threads;
}

constexpr std::size_t kMaxAsleep = 4;

/// Those whose threads are asleep, the longest first. fork_mutex() guards it.
std::vector<ProgressThread*>& asleep() {
  static auto* const threads = new std::vector<ProgressThread*>;
  return *threads;
}

}  // namespace

ProgressThread::~ProgressThread() {
  const std::lock_guard lock(fork_mutex());
  started().erase(this);
  std::erase(asleep(), this);
}

void ProgressThread::hurry_last() {
  ProgressThread* other = std::exchange(left_with_work, nullptr);
  const std::lock_guard lock(fork_mutex());
  if (!started().contains(other)) return;
  other->is_urgent_ = true;
  other->wakeups_.signal();
}

void ProgressThread::set_asleep(bool is_asleep) {
  const std::lock_guard lock(fork_mutex());
  std::erase(asleep(), this);
  if (!is_asleep) return;
  is_dismissed_ = false;
  asleep().push_back(this);
  if (asleep().size() <= kMaxAsleep) return;
  asleep().front()->is_dismissed_ = true;
  asleep().front()->wakeups_.signal();
  asleep().erase(asleep().begin());
}

void ProgressThread::wake(bool is_urgent) {
  if (is_urgent) {
    is_urgent_.store(true, std::memory_order_relaxed);
  } else {
    hurry_other();
    left_with_work = this;
    visits_.store(visits_.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
  }
  if (state_ == State::kAsleep || (state_ == State::kNapping && is_urgent)) {
    state_ = is_urgent ? State::kWorking : State::kNapping;
    wakeups_.signal();
  }
  if (state_ == State::kEnded) {
    thread_.join();
    state_ = State::kWorking;
  }
  if (thread_.joinable()) return;
  try {
    const BlockedSignals blocked;
    thread_ = std::thread([this] {
      pthread_setname_np(pthread_self(), "huddle-progress");
      body_();
    });
    const std::lock_guard lock(fork_mutex());
    started().insert(this);
  } catch (const std::system_error&) {
    // If no thread can be started, calls still progress whenever they are tested or awaited.
  }
}

bool ProgressThread::rest(Lock& lock) {
  is_urgent_ = false;
  if (visits_ == visits_seen_) {
    state_ = State::kAsleep;
    const std::uint32_t seen = wakeups_.current();
    set_asleep(true);
    lock.unlock();
    wakeups_.sleep(seen, {}, kNever);
    set_asleep(false);
    lock.lock();
    if (is_dismissed_ && state_ == State::kAsleep && !is_urgent_) {
      state_ = State::kEnded;
      return false;
    }
  }
  if (const std::uint32_t seen = wakeups_.current(); !is_urgent_) {
    state_ = State::kNapping;
    lock.unlock();
    do {
      visits_seen_ = visits_;
      wakeups_.sleep(seen, {}, Clock::now() + kNap);
    } while (wakeups_.current() == seen && visits_ != visits_seen_);
    lock.lock();
  }
  state_ = State::kWorking;
  return true;
}

void ProgressThread::join(Lock& lock) {
  if (thread_.joinable() && state_ != State::kEnded) wake(/*is_urgent=*/true);
  lock.unlock();
  if (thread_.joinable()) thread_.join();
}

}  // namespace huddle::client
