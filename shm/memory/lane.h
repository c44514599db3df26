// The lane: the part of the control segment through which the ranks of a one-node group do a
// collective among themselves, without the daemon. Each rank writes only its own LaneArea and its
// own lane slots.
//
// A rank publishes a LaneHeader for every collective, just before it posts the SubmissionEntry. If
// every rank can do the call in the lane, and their signatures are equal, they do it there.
// Otherwise the daemon runs it. The ranks decide this from the headers and the daemon from the
// entries, which say the same.
//
// Once one rank has finished a call, the others can finish it without that rank.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

#include "base/snapshot.h"
#include "shm/collective/signature.h"

namespace huddle::shm {

/// How many collectives a rank may have in its submission queue. Later ones wait in its own
/// process.
inline constexpr std::uint64_t kQueueDepth = 64;
/// How many calls the ranks may be ahead of what the daemon has counted.
inline constexpr std::uint64_t kTimingRingSize = 1024;

/// A rank's notice of whether it can do a call in the lane, and of how far it has got.
enum class LaneState : std::uint8_t {
  /// The call must go to the daemon.
  kDeclined,
  /// The rank can do the call in the lane, but has not started.
  kWilling,
  /// The first chunk is in the rank's slot, and the rank has finished all earlier calls.
  kBegun,
  /// All of the rank's input is copied in, so the others need nothing more from it.
  kCopiedIn,
};

/// Combines the ranks' lane states for one call.
struct LaneVote {
  bool is_for_lane = true;
  /// Every rank has copied its input in. The result is then settled, even if no rank has computed
  /// it yet.
  bool is_copied_in = true;

  /// `agrees` says whether this rank's signature equals that of the ranks added before it.
  void add(LaneState state, bool agrees) {
    is_for_lane &= state != LaneState::kDeclined && agrees;
    is_copied_in &= is_for_lane && state == LaneState::kCopiedIn;
  }
};

/// What a rank publishes about a call. For a call on a scalar, this one cache line is all that the
/// other ranks read.
struct alignas(kCacheLine) LaneHeader {
  /// The call's number, the rank's CPU and its LaneState. It is stored last, which publishes the
  /// rest.
  std::atomic<std::uint64_t> stamp;
  Signature signature;
  /// The input itself if it fits, and otherwise the call's scale factor.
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

/// The timing of one lane call on one rank, which the daemon reads later for its metrics. Times are
/// nanoseconds by the machine's monotonic clock, outside any time namespace.
struct TimingRecord {
  // Written before the call is posted.
  Collective collective;
  std::uint64_t bytes;
  std::int64_t posted;

  // Written before the call is counted as finished.
  /// When the rank started to work on the call.
  std::int64_t began;
  std::int64_t ended;
  /// The time spent on reducing. A value above `ended - began` means all of that time.
  std::int64_t reducing;
};

/// What a rank does with each chunk of a call, in this order. Only a large allreduce has the second
/// stage.
enum Stage : std::size_t { kCopyIn, kReduceScatter, kCopyOut, kStages };

/// One rank's headers, progress and timing in the lane.
struct LaneArea {
  /// Twice the queue's depth is enough: a rank that has finished call n + kQueueDepth knows that
  /// all ranks have finished call n.
  std::array<LaneHeader, 2 * kQueueDepth> lane_headers;
  /// For each stage, how many chunks have been through it. Chunks are numbered from 0 across all
  /// calls.
  alignas(2 * kCacheLine) std::array<std::atomic<std::uint64_t>, kStages> chunks;
  /// When `chunks` last grew. A call that is copied in at one go does not update it.
  std::atomic<std::int64_t> moved;
  /// One more than the number of the last call that this rank has finished in the lane.
  alignas(2 * kCacheLine) std::atomic<std::uint64_t> finished;
  std::array<TimingRecord, kTimingRingSize> timing_ring;

  LaneHeader& lane_header(std::uint64_t call) { return lane_headers[call % lane_headers.size()]; }
};

}  // namespace huddle::shm
