// The lane: the part of a board through which the ranks of a one-node group do a call among
// themselves. Each rank writes only its own LaneArea and its own slots.
//
// A rank bids for every collective just before it posts the entry. If all offer to use the lane and
// their signatures are equal, they do, and otherwise the call is the daemon's. Ranks judge that
// from the bids, and the daemon from the entries, which say the same.
//
// Once one rank has finished a call, the others can finish it without help.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

#include "base/snapshot.h"
#include "shm/collective/signature.h"

namespace huddle::shm {

/// The calls that a rank may have on the board. Later ones wait in its own process.
inline constexpr std::uint64_t kQueueDepth = 64;
/// How many calls the ranks may be ahead of what the daemon has counted.
inline constexpr std::uint64_t kTimingRingSize = 1024;

enum class LaneState : std::uint8_t {
  kDeclined,
  kWilling,
  /// Its first piece is in its slot, and it has finished all earlier calls.
  kBegun,
  /// The others need nothing more from it.
  kCopiedIn,
};

/// Adds up the ranks' offers for one call.
struct LaneVote {
  bool is_for_lane = true;
  /// The result is settled, though no rank may have computed it yet.
  bool is_copied_in = true;

  /// `agrees`: the rank's signature is that of the ranks before it.
  void add(LaneState state, bool agrees) {
    is_for_lane &= state != LaneState::kDeclined && agrees;
    is_copied_in &= is_for_lane && state == LaneState::kCopiedIn;
  }
};

/// All that the other ranks read of a call on a scalar, in one cache line.
struct alignas(kCacheLine) LaneHeader {
  /// Stored last.
  std::atomic<std::uint64_t> stamp;
  Signature signature;
  /// The input, if it fits, or else the scale.
  alignas(8) std::array<std::byte, 8> word;

  static constexpr std::uint64_t stamp_of(std::uint64_t call, std::uint16_t cpu, LaneState state) {
    return (call + 1) << 24 | std::uint64_t{cpu} << 8 | static_cast<std::uint8_t>(state);
  }
  static constexpr bool is_for(std::uint64_t stamp, std::uint64_t call) {
    return (stamp ^ stamp_of(call, 0, {})) >> 24 == 0;
  }
  static constexpr std::uint16_t cpu_in(std::uint64_t stamp) { return stamp >> 8 & 0xffff; }
  static constexpr LaneState state_in(std::uint64_t stamp) {
    return static_cast<LaneState>(stamp & 0xff);
  }
};

/// What a rank tells the daemon of a call that it has offered. Times are nanoseconds by the
/// machine's monotonic clock, outside any time namespace.
struct TimingRecord {
  // Written before the call is posted.
  Collective collective;
  std::uint64_t bytes;
  std::int64_t posted;

  // Written before it is counted as finished.
  /// When the rank took it up.
  std::int64_t began;
  std::int64_t ended;
  /// How much of the time between those went on reducing, or more than all of it.
  std::int64_t reducing;
};

/// What a rank does with each piece of a call, in this order. Not every call needs the second.
enum Stage : std::size_t { kCopyIn, kReduceScatter, kCopyOut, kStages };

struct LaneArea {
  /// A rank that has finished call n + kQueueDepth knows that all have finished call n.
  std::array<LaneHeader, 2 * kQueueDepth> lane_headers;
  /// The pieces of all calls are numbered on from 0. Those below these have been through a stage.
  alignas(2 * kCacheLine) std::array<std::atomic<std::uint64_t>, kStages> chunks;
  /// When those last grew, unless the call was given whole.
  std::atomic<std::int64_t> moved;
  /// One more than the number of the last call that it has finished in the lane.
  alignas(2 * kCacheLine) std::atomic<std::uint64_t> finished;
  std::array<TimingRecord, kTimingRingSize> timing_ring;

  LaneHeader& lane_header(std::uint64_t call) { return lane_headers[call % lane_headers.size()]; }
};

}  // namespace huddle::shm
