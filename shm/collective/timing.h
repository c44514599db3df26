// How the times of calls are classed and summed, by the daemon and by ranks in the lane. Times are
// in nanoseconds.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace huddle::shm {

/// What a call spends its time on. At each moment it is in exactly one phase.
enum class Phase : std::size_t { kWaiting, kQueueing, kCopying, kReducing, kNetwork };

inline constexpr std::array<std::string_view, 5> kPhaseNames{"waiting", "queueing", "copying",
                                                             "reducing", "network"};
using PhaseTimes = std::array<std::int64_t, kPhaseNames.size()>;

constexpr std::size_t index(Phase phase) { return static_cast<std::size_t>(phase); }

/// The ranges of sizes by which calls are counted. Each includes its lower bound.
inline constexpr std::array<std::string_view, 6> kSizeClasses{"0-4K",   "4K-64K",   "64K-1M",
                                                              "1M-16M", "16M-256M", "256M+"};

inline std::size_t size_class_of(std::uint64_t bytes) {
  std::size_t which = 0;
  for (std::uint64_t bound = 4096; bytes >= bound && which + 1 < kSizeClasses.size(); bound *= 16) {
    ++which;
  }
  return which;
}

/// The upper bounds of a histogram's buckets: 1, 2.5 and 5 in each decade, from a microsecond to
/// 500 s.
inline constexpr auto kDurationBounds = [] {
  std::array<std::int64_t, 27> bounds{1000, 2500, 5000};
  for (std::size_t i = 3; i < bounds.size(); ++i) bounds[i] = 10 * bounds[i - 3];
  return bounds;
}();

/// Sums over some successful calls of one operation and one size class.
struct CallSums {
  std::uint64_t bytes = 0;
  /// By Phase. A call's phases add up to its duration.
  std::array<std::uint64_t, kPhaseNames.size()> phases{};
  /// How many calls are in each bucket of kDurationBounds, and how many took longer still.
  std::array<std::uint64_t, kDurationBounds.size() + 1> buckets{};

  /// The call's phases are added separately.
  void count(std::uint64_t its_bytes, std::int64_t duration) {
    bytes += its_bytes;
    std::size_t bucket = 0;
    while (bucket < kDurationBounds.size() && duration > kDurationBounds[bucket]) ++bucket;
    ++buckets[bucket];
  }
  void add_time(Phase phase, std::int64_t time) {
    phases[index(phase)] += static_cast<std::uint64_t>(time);
  }

  std::uint64_t calls() const {
    std::uint64_t all = 0;
    for (const std::uint64_t count : buckets) all += count;
    return all;
  }
};

}  // namespace huddle::shm
