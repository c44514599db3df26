#include "shm/wakeup.h"

#include <linux/futex.h>

#include <sys/eventfd.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <climits>
#include <ctime>

#include "shm/spinner.h"

namespace huddle::shm {

void EventCount::signal() {
  count_.fetch_add(1);
  if (sleepers_.load() != 0) syscall(SYS_futex, &count_, FUTEX_WAKE, INT_MAX, nullptr, nullptr, 0);
}

bool EventCount::spin(std::uint32_t seen, Time until) const {
  thread_local Spinner spinner;
  for (Time now = Clock::now(); current() == seen; now = spinner.yield(now)) {
    if (now >= until || !spinner.should_spin(now)) return false;
  }
  return true;
}

void EventCount::sleep(std::uint32_t seen, Time deadline) {
  const auto left = std::chrono::nanoseconds(deadline - Clock::now()).count();
  if (left <= 0) return;
  const timespec timeout{.tv_sec = left / 1'000'000'000, .tv_nsec = left % 1'000'000'000};
  sleepers_.fetch_add(1);
  syscall(SYS_futex, &count_, FUTEX_WAIT, seen, &timeout, nullptr, 0);
  sleepers_.fetch_sub(1);
}

void Doorbell::ring(int eventfd) {
  if (armed_.load() != 0) eventfd_write(eventfd, 1);
}

}  // namespace huddle::shm
