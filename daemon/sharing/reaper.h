#pragma once

#include <chrono>
#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <system_error>
#include <thread>

namespace huddle::daemon {

/// Destroys objects on a background thread, which exits once its queue has stayed empty. That can
/// be too slow for the event loop: a client can pass a socket whose close lingers, and freeing a
/// terabyte of pages takes a minute.
class Reaper : public std::enable_shared_from_this<Reaper> {
 public:
  void defer_destroy(std::shared_ptr<const void> object) {
    const std::lock_guard lock(mutex_);
    queue_.push_back(std::move(object));
    if (working_) return more_.notify_one();
    try {
      std::thread([self = shared_from_this()] { self->work(); }).detach();
      working_ = true;
    } catch (const std::system_error&) {
      // The object stays queued, and the next call tries again to start the thread.
    }
  }

  std::size_t backlog() {
    const std::lock_guard lock(mutex_);
    return queue_.size();
  }

 private:
  void work() {
    std::unique_lock lock(mutex_);
    // A job's ranks leave one after another, and should not cost a thread each.
    constexpr std::chrono::seconds kLinger{1};
    while (more_.wait_for(lock, kLinger, [this] { return !queue_.empty(); })) {
      std::shared_ptr<const void> object = std::move(queue_.front());
      queue_.pop_front();
      lock.unlock();
      object.reset();
      lock.lock();
    }
    working_ = false;
  }

  std::mutex mutex_;
  std::condition_variable more_;
  std::deque<std::shared_ptr<const void>> queue_;
  bool working_ = false;
};

}  // namespace huddle::daemon
