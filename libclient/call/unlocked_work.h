#pragma once

#include <mutex>
#include <utility>

#include "libclient/call/rank_queues.h"

namespace huddle::client {

/// A lock on the group's mutex.
using Lock = std::unique_lock<std::mutex>;

/// Lets one thread do long work, such as a copy, without the group's mutex. Meanwhile other threads
/// may add and post operations, but must not advance or finish any. The group's mutex guards it.
class UnlockedWork {
 public:
  explicit UnlockedWork(RankQueues& queues) : queues_(queues) {}

  /// Runs `work` with `lock` released, and takes the lock again even if that throws.
  void run(Lock& lock, const auto& work) {
    const UnlockedScope scope(*this, lock);
    work();
  }

  /// Whether another thread is in `run`. If so, an event is signalled when it returns, so the
  /// caller may go to sleep.
  bool is_running() {
    must_signal_ |= is_running_;
    return is_running_;
  }

 private:
  class UnlockedScope {
   public:
    UnlockedScope(UnlockedWork& owner, Lock& lock) : owner_(owner), lock_(lock) {
      owner_.is_running_ = true;
      lock_.unlock();
    }
    UnlockedScope(const UnlockedScope&) = delete;
    ~UnlockedScope() {
      lock_.lock();
      owner_.is_running_ = false;
      if (std::exchange(owner_.must_signal_, false)) owner_.queues_.wake_own_threads();
    }

   private:
    UnlockedWork& owner_;
    Lock& lock_;
  };

  RankQueues& queues_;
  bool is_running_ = false;
  bool must_signal_ = false;
};

}  // namespace huddle::client
