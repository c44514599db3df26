// How a call that has ended wakes an event loop. The library reports the end on any thread, which
// must not wait for the GIL.
#pragma once

#include <sys/eventfd.h>

#include <cstdint>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "base/descriptor.h"

namespace huddle::arrays {

/// Collects the tokens of the calls that one event loop awaits. Its descriptor is readable while it
/// has any. Copies share their state, and unlike a pointer to Python's object, they can be released
/// without the GIL.
class Waker {
 public:
  int fileno() const { return state_->event.get(); }

  void post(std::uint64_t token) const {
    const std::lock_guard lock(state_->mutex);
    state_->tokens.push_back(token);
    eventfd_write(fileno(), 1);
  }

  std::vector<std::uint64_t> take() const {
    const std::lock_guard lock(state_->mutex);
    if (state_->tokens.empty()) return {};
    eventfd_t ignored = 0;
    eventfd_read(fileno(), &ignored);
    return std::exchange(state_->tokens, {});
  }

 private:
  struct State {
    const Descriptor event{eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "cannot await a call"};
    std::mutex mutex;
    std::vector<std::uint64_t> tokens;
  };

  std::shared_ptr<State> state_ = std::make_shared<State>();
};

/// Whether one call has ended, and who is waiting to hear of it.
class Completion {
 public:
  bool has_ended() {
    const std::lock_guard lock(mutex_);
    return has_ended_;
  }

  void end() {
    const std::lock_guard lock(mutex_);
    has_ended_ = true;
    for (const auto& [waker, token] : std::exchange(waiters_, {})) waker.post(token);
  }

  void then_post(const Waker& waker, std::uint64_t token) {
    const std::lock_guard lock(mutex_);
    if (has_ended_) return waker.post(token);
    waiters_.emplace_back(waker, token);
  }

 private:
  std::mutex mutex_;
  bool has_ended_ = false;
  std::vector<std::pair<Waker, std::uint64_t>> waiters_;
};

}  // namespace huddle::arrays
