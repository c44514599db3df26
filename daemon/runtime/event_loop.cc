#include "daemon/runtime/event_loop.h"

#include <sys/epoll.h>

#include <array>

namespace huddle::daemon {

EventLoop::EventLoop() : epoll_(epoll_create1(EPOLL_CLOEXEC), "cannot create an event loop") {}

bool EventLoop::dispatch(bool may_sleep) {
  int timeout_ms = 0;
  if (may_sleep && deferred_.empty()) {
    timeout_ms = timers_.empty() ? -1 : milliseconds_until(timers_.begin()->first);
  }
  std::array<epoll_event, 64> events;
  const int ready = epoll_wait(epoll_.get(), events.data(), events.size(), timeout_ms);
  bool worked = ready > 0;
  for (int i = 0; i < ready; ++i) {
    const epoll_event event = events[static_cast<std::size_t>(i)];
    if (const auto found = watches_.find(std::uint64_t{event.data.u64}); found != watches_.end()) {
      const std::shared_ptr<Handler> handler = found->second;
      (*handler)(event.events);
    }
  }

  for (const Time now = read_clock(); !timers_.empty() && timers_.begin()->first <= now;) {
    Timer& timer = *timers_.begin()->second;
    timer.set(kNever);
    const std::function<void()> handler = timer.handler_;
    handler();
    worked = true;
  }

  for (const auto& work : std::exchange(deferred_, {})) {
    work();
    worked = true;
  }
  return worked;
}

Time EventLoop::read_clock() {
  constexpr std::chrono::milliseconds kShortestPause{250};
  const Time now = Clock::now();
  if (!timers_.empty()) {
    const Duration late = now - std::max(timers_.begin()->first, last_read_);
    if (late >= kShortestPause) paused_ += late;
  }
  return last_read_ = now;
}

Watch::Watch(EventLoop& loop, int fd, std::uint32_t events, EventLoop::Handler handler)
    : loop_(loop), fd_(fd), id_(++loop.last_watch_), events_(events) {
  epoll_event event{.events = events, .data = {.u64 = id_}};
  if (epoll_ctl(loop_.epoll_.get(), EPOLL_CTL_ADD, fd, &event) != 0) {
    throw system_error("cannot watch a descriptor");
  }
  loop_.watches_.emplace(id_, std::make_shared<EventLoop::Handler>(std::move(handler)));
}

Watch::~Watch() {
  epoll_ctl(loop_.epoll_.get(), EPOLL_CTL_DEL, fd_, nullptr);
  loop_.watches_.erase(id_);
}

void Watch::set_events(std::uint32_t events) {
  if (std::exchange(events_, events) == events) return;
  epoll_event event{.events = events, .data = {.u64 = id_}};
  epoll_ctl(loop_.epoll_.get(), EPOLL_CTL_MOD, fd_, &event);
}

void Timer::set(Time when) {
  if (when_ != kNever) loop_.timers_.erase(position_);
  when_ = when;
  if (when_ != kNever) position_ = loop_.timers_.emplace(when, this);
}

Countdown::Countdown(EventLoop& loop, Duration length, std::function<void()> handler)
    : timer_(loop, [this, &loop, end = loop.running_time() + length, handler = std::move(handler)] {
        const Duration left = end - loop.running_time();
        if (left <= Duration()) return handler();
        timer_.set_after(left);
      }) {
  timer_.set_after(length);
}

}  // namespace huddle::daemon
