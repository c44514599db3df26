#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <unordered_map>
#include <vector>

#include "base/clock.h"
#include "base/descriptor.h"

namespace huddle::daemon {

/// Dispatches descriptor events and timers on the one thread that owns clients, groups and links. A
/// callback may destroy any Watch or Timer, including its own.
class EventLoop {
 public:
  EventLoop();

  /// Runs the callbacks that are ready, first waiting for one if `may_sleep`. Returns whether any
  /// ran.
  bool dispatch(bool may_sleep);
  /// Runs `work` at the end of the current or next dispatch, when no callback is on the stack.
  void defer(std::function<void()> work) { deferred_.push_back(std::move(work)); }
  /// A clock that stands still while the loop is stalled, as when the machine is paused. Timeouts
  /// use this clock, because whoever the daemon waits for may have been paused too. A pause is
  /// counted from when the next timer was due.
  Time running_time() {
    const Time now = read_clock();
    return now - paused_;
  }

 private:
  friend class Watch;
  friend class Timer;
  using Handler = std::function<void(std::uint32_t events)>;

  Time read_clock();

  Descriptor epoll_;
  Time last_read_ = Clock::now();
  Duration paused_{};
  std::uint64_t last_watch_ = 0;
  std::unordered_map<std::uint64_t, std::shared_ptr<Handler>> watches_;
  std::multimap<Time, class Timer*> timers_;
  std::vector<std::function<void()>> deferred_;
};

/// Calls a handler with epoll events. It must not outlive its descriptor.
class Watch {
 public:
  Watch(EventLoop& loop, int fd, std::uint32_t events, EventLoop::Handler handler);
  Watch(const Watch&) = delete;
  ~Watch();

  void set_events(std::uint32_t events);

 private:
  EventLoop& loop_;
  const int fd_;
  const std::uint64_t id_;
  std::uint32_t events_;
};

/// Calls a handler once for each time that it is set.
class Timer {
 public:
  Timer(EventLoop& loop, std::function<void()> handler)
      : loop_(loop), handler_(std::move(handler)) {}
  Timer(const Timer&) = delete;
  ~Timer() { set(kNever); }

  /// Setting kNever cancels the timer.
  void set(Time when);
  void set_after(Duration delay) { set(Clock::now() + delay); }
  Time when() const { return when_; }

 private:
  friend class EventLoop;

  EventLoop& loop_;
  std::function<void()> handler_;
  Time when_ = kNever;
  std::multimap<Time, Timer*>::iterator position_;
};

/// Calls a handler once, when `length` has passed on the loop's running_time() clock.
class Countdown {
 public:
  Countdown(EventLoop& loop, Duration length, std::function<void()> handler);

 private:
  Timer timer_;
};

}  // namespace huddle::daemon
