// How ranks and the daemon wake each other. Neither makes a system call while the other is awake.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <vector>

#include "base/clock.h"

namespace huddle::shm {

/// How long a waiting thread spins before it sleeps.
inline constexpr std::chrono::microseconds kSpinTime{100};

/// A word that another rank writes in the lane, and the value that it had.
struct WatchedWord {
  const std::atomic<std::uint64_t>* word = nullptr;
  std::uint64_t seen = 0;

  bool has_changed() const { return word->load() != seen; }
};

/// The words for which a thread waits, as well as for events.
struct Watches {
  /// A word of the lane for collectives, or null.
  WatchedWord collective;
  /// Words in P2pChannels.
  std::vector<WatchedWord> channels;
  /// A rank that writes one may share the waiter's CPU, and so be unable to run until the waiter
  /// yields.
  bool needs_this_cpu = false;
  /// If the lane has a tree, what must happen in its root before the thread is woken. See
  /// pack_awaited.
  std::uint64_t awaited = 0;

  bool empty() const { return collective.word == nullptr && channels.empty(); }
  bool has_changed() const {
    for (const WatchedWord& watched : channels) {
      if (watched.has_changed()) return true;
    }
    return collective.word != nullptr && collective.has_changed();
  }
};

/// Counts events, for the waiting threads of up to kRanks ranks, each of which can be woken by
/// itself. A waiter that is killed costs
/// later signals a system call, and nothing worse.
///
/// A rank that writes a watched word then looks for sleepers, with no fence in between, since that
/// would cost as much as a small call. So it may miss one that is just falling asleep. The word is
/// in memory a moment later, and a sleeper therefore looks at it once more after a millisecond.
class EventCount {
 public:
  static constexpr std::size_t kRanks = 32;
  static constexpr std::uint32_t bit_of(std::size_t local_rank) {
    return 1U << local_rank % kRanks;
  }

  /// Read this before looking at the state that is waited for.
  std::uint32_t current() const { return count_.load(std::memory_order_acquire); }
  /// Wakes all sleepers.
  void signal() { wake(kEveryone); }
  /// Wakes the sleepers of one local rank, or of those whose bits are given.
  void signal(std::size_t local_rank) { wake(bit_of(local_rank)); }
  void wake(std::uint32_t bits);
  /// A rank calls one of these two after it has written a word of a lane that has no tree.
  bool has_watchers() const {
    std::atomic_signal_fence(std::memory_order_seq_cst);
    return watchers_.load(std::memory_order_relaxed) != 0;
  }
  void wake_watchers() {
    if (has_watchers()) signal();
  }
  /// Spins until the count differs from `seen` or a watched word changes, and then returns true.
  /// Returns false at `until`, or sooner if the CPUs are too busy for spinning. It keeps `now` up
  /// to date.
  bool spin(std::uint32_t seen, const Watches& watches, Time& now, Time until) const {
    return spin_until([&] { return watches.has_changed() || current() != seen; },
                      !watches.empty() && !watches.needs_this_cpu, now, until);
  }
  /// The same for one word alone. It ignores events, since the daemon signals one whenever it
  /// records calls, and a rank that left its fast path for that would give it more to do.
  static bool spin_on(WatchedWord watched, bool needs_this_cpu, Time& now, Time until) {
    return spin_until([&] { return watched.has_changed(); }, !needs_this_cpu, now, until);
  }
  /// Sleeps until the count differs or a watched word changes, or until `deadline`. It may return
  /// early.
  void sleep(std::uint32_t seen, const Watches& watches, Time deadline, std::size_t local_rank = 0);

 private:
  static constexpr std::uint32_t kEveryone = UINT32_MAX;

  static bool spin_until(const auto& has_news, bool holds_cpu, Time& now, Time until) {
    // A rank on another CPU usually answers sooner than a yield returns. Reading the clock paces
    // this loop as a pause would.
    constexpr std::chrono::microseconds kHoldCpu{10};
    const Time hold_until = holds_cpu ? std::min(until, now + kHoldCpu) : now;
    while (!has_news()) {
      if (now < hold_until) {
        now = Clock::now();
      } else if (now >= until || !yield(now)) {
        return false;
      }
    }
    return true;
  }
  /// Returns false instead if the CPUs are too busy for spinning.
  static bool yield(Time& now);

  std::atomic<std::uint32_t> count_;
  std::atomic<std::uint32_t> sleepers_;
  /// How many of the sleepers watch a word of the lane for collectives.
  std::atomic<std::uint32_t> watchers_;
};

/// Where some local ranks sleep.
struct SleepingPlace {
  alignas(2 * kCacheLine) EventCount events;
  /// Each rank's Watches::awaited. Whoever wakes the rank for it sets it to 0.
  alignas(2 * kCacheLine) std::array<std::atomic<std::uint64_t>, EventCount::kRanks> awaited;
};

/// Says whether the daemon is polling a control segment. If not, a rank that has written to the
/// segment must ring the group's eventfd.
///
/// Each side writes, and then reads what the other wrote, with a fence in between.
class Doorbell {
 public:
  /// The daemon calls this before it sleeps, and must then poll the segment once more.
  void arm() { armed_.store(1); }
  void disarm() { armed_.store(0, std::memory_order_relaxed); }
  bool is_armed() const { return armed_.load(std::memory_order_relaxed) != 0; }
  /// A rank calls this after it has written.
  void ring(int eventfd);

 private:
  std::atomic<std::uint32_t> armed_;
};

}  // namespace huddle::shm
