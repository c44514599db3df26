#include "shm/memory/wakeup.h"

#include <linux/futex.h>

#include <sys/eventfd.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <climits>
#include <ctime>

#include "base/no_cancellation.h"
#include "base/snapshot.h"
#include "base/spinner.h"

namespace huddle::shm {

void EventCount::wake(std::uint32_t bits) {
  count_.fetch_add(1);
  if (sleepers_.load() == 0) return;
  syscall(SYS_futex, &count_, FUTEX_WAKE_BITSET, INT_MAX, nullptr, nullptr, bits);
}

bool EventCount::yield(Time& now) {
  thread_local Spinner spinner;
  if (!spinner.should_spin(now)) return false;
  now = spinner.yield(now);
  return true;
}

void EventCount::sleep(std::uint32_t seen, const Watches& watches, Time deadline,
                       std::size_t local_rank) {
  const auto times_out_at = [&](Time end) {
    const auto at = std::chrono::nanoseconds(end.time_since_epoch()).count();
    const timespec timeout{.tv_sec = at / 1'000'000'000, .tv_nsec = at % 1'000'000'000};
    return !watches.has_changed() &&
           syscall(SYS_futex, &count_, FUTEX_WAIT_BITSET, seen, &timeout, nullptr,
                   bit_of(local_rank)) != 0 &&
           errno == ETIMEDOUT;
  };
  const bool is_watcher = watches.collective.word != nullptr;
  sleepers_.fetch_add(1);
  if (is_watcher) watchers_.fetch_add(1);
  // The ranks of a tree have a fence between their writes and their look for sleepers.
  const bool may_be_missed = !watches.channels.empty() || (is_watcher && watches.awaited == 0);
  const Time second_look = !may_be_missed ? deadline : Clock::now() + std::chrono::milliseconds(1);
  if (second_look >= deadline || times_out_at(second_look)) times_out_at(deadline);
  if (is_watcher) watchers_.fetch_sub(1);
  sleepers_.fetch_sub(1);
}

void Doorbell::ring(int eventfd) {
  full_fence();
  if (armed_.load() == 0) return;
  const NoCancellation no_cancellation;
  eventfd_write(eventfd, 1);
}

}  // namespace huddle::shm
