#include "shm/memory/wakeup.h"

#include <linux/futex.h>

#include <sys/eventfd.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <climits>
#include <ctime>

#include "base/spinner.h"

namespace huddle::shm {

void EventCount::signal() {
  count_.fetch_add(1);
  if (sleepers_.load() != 0) syscall(SYS_futex, &count_, FUTEX_WAKE, INT_MAX, nullptr, nullptr, 0);
}

bool EventCount::spin(std::uint32_t seen, const WatchedWord& watched, Time now, Time until) const {
  const auto has_news = [&] { return watched.is_over() || current() != seen; };
  // A rank on another CPU usually answers sooner than a yield returns.
  if (watched.word != nullptr && !watched.needs_this_cpu) {
    constexpr std::chrono::microseconds kHoldCpu{10};
    for (const Time end = std::min(until, now + kHoldCpu); now < end; now = Clock::now()) {
      for (int i = 0; i < 64; ++i) {
        if (has_news()) return true;
        relax();
      }
    }
  }
  thread_local Spinner spinner;
  for (; !has_news(); now = spinner.yield(now)) {
    if (now >= until || !spinner.should_spin(now)) return false;
  }
  return true;
}

void EventCount::sleep(std::uint32_t seen, const WatchedWord& watched, Time deadline) {
  const auto left = std::chrono::nanoseconds(deadline - Clock::now()).count();
  if (left <= 0) return;
  const timespec timeout{.tv_sec = left / 1'000'000'000, .tv_nsec = left % 1'000'000'000};
  sleepers_.fetch_add(1);
  if (watched.word != nullptr) watchers_.fetch_add(1);
  if (!watched.is_over()) syscall(SYS_futex, &count_, FUTEX_WAIT, seen, &timeout, nullptr, 0);
  if (watched.word != nullptr) watchers_.fetch_sub(1);
  sleepers_.fetch_sub(1);
}

void Doorbell::ring(int eventfd) {
  if (armed_.load() != 0) eventfd_write(eventfd, 1);
}

}  // namespace huddle::shm
