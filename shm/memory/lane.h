// The lane: the part of the control segment through which the ranks of a one-node group do a
// collective among themselves, without the daemon. Each rank writes only its own LaneArea and its
// own lane slots.
//
// A rank publishes a LaneHeader for every collective, just before it posts the SubmissionEntry. If
// every rank can do the call in the lane, and their signatures are equal, they do it there.
// Otherwise the daemon runs it. The ranks decide this from the headers and the daemon from the
// entries, which say the same.
//
// Data passes through the slots in chunks, or for a small call through the header itself. Large
// blocks may instead be read straight from the ranks' buffers.
//
// Once one rank has finished a call, the others can finish it without that rank.
#pragma once

#include <algorithm>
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
/// How many calls the ranks may be ahead of what the daemon has recorded.
inline constexpr std::uint64_t kTimingRingSize = 8192;
/// The daemon sleeps while the ranks use the lane. Local rank 0 wakes it once in so many calls, to
/// make room in the timing rings.
inline constexpr std::uint64_t kTimingBatch = 3072;

/// A rank's notice of whether it can do a call in the lane, and of how far it has got.
enum class LaneState : std::uint8_t {
  /// The call must go to the daemon.
  kDeclined,
  /// The rank can do the call in the lane, but has not started.
  kWilling,
  /// The first chunk is in the rank's slot, and the rank has finished all earlier calls.
  kBegun,
  /// All of the rank's input is copied in. But the call may turn out to have more chunks, or to be
  /// read from the ranks' buffers, so the rank keeps in step until it has seen all headers.
  kAllIn,
  /// All of the rank's input is copied in, and the others need nothing more from it.
  kCopiedIn,
};

/// Combines what the ranks have published about one call.
class LaneVote {
 public:
  /// `agrees` says whether this rank's signature equals that of the ranks added before it.
  /// `balance` is its balance_of for an uneven all-to-all, and otherwise 0.
  void add(LaneState state, bool agrees, std::uint64_t balance) {
    least_ =
        agrees && state <= LaneState::kCopiedIn ? std::min(least_, state) : LaneState::kDeclined;
    balance_ += balance;
  }

  bool is_for_lane() const { return least_ != LaneState::kDeclined && balance_ == 0; }
  /// Every rank has copied its input in. The result is then settled, even if no rank has computed
  /// it yet.
  bool is_copied_in() const { return least_ >= LaneState::kAllIn && balance_ == 0; }

 private:
  LaneState least_ = LaneState::kCopiedIn;
  std::uint64_t balance_ = 0;
};

/// A Signature in three words, which leaves room for data in the first cache line of a header.
struct LaneSignature {
  /// All of the fields that are not counts.
  std::uint64_t kind = 0;
  /// The elements of the longest block. In an uneven all-to-all, that is of the rank's own input.
  std::uint64_t longest = 0;
  /// The signature's digest or, in an uneven all-to-all, the rank's balance_of.
  std::uint64_t digest = 0;

  /// The signature must be valid.
  static constexpr std::uint64_t kind_of(const Signature& signature) {
    const auto bits = [](auto value, int at) { return static_cast<std::uint64_t>(value) << at; };
    return bits(signature.collective, 0) | bits(signature.form, 4) | bits(signature.dtype, 8) |
           bits(signature.op, 16) | bits(signature.choice.algorithm, 24) |
           bits(signature.choice.base, 32) | bits(signature.root, 48);
  }
};

/// What a rank publishes about a call. For a call on a few numbers, the first cache line is all
/// that the other ranks read.
struct alignas(2 * kCacheLine) LaneHeader {
  /// What the first word of a header holds, besides the number of its call.
  struct Stamp {
    LaneState state = LaneState::kDeclined;
    std::uint16_t cpu = 0;
    /// The sizes of block for which the rank agrees to one copy. See client::CopyChoice.
    std::uint16_t one_copy_sizes = 0;

    constexpr std::uint64_t pack(std::uint64_t call) const {
      return (call + 1) << 36 | std::uint64_t{one_copy_sizes} << 20 | std::uint64_t{cpu} << 4 |
             static_cast<std::uint8_t>(state);
    }
    static constexpr Stamp unpack(std::uint64_t word) {
      return {static_cast<LaneState>(word & 0xf), static_cast<std::uint16_t>(word >> 4),
              static_cast<std::uint16_t>(word >> 20)};
    }
    static constexpr bool is_for(std::uint64_t word, std::uint64_t call) {
      return (word ^ (call + 1) << 36) >> 36 == 0;
    }
  };

  static constexpr std::size_t kInlineBytes = 216;

  /// It is stored last, which publishes the rest.
  std::atomic<std::uint64_t> stamp;
  LaneSignature signature;
  /// The bits of the scale factor if the call reduces, and otherwise the address of the input.
  std::uint64_t word;
  /// What the other ranks need of the input, if it fits.
  std::array<std::byte, kInlineBytes> data;
};

/// The timing of one lane call on one rank, which the daemon reads later for its metrics. Times are
/// nanoseconds by the machine's monotonic clock, outside any time namespace.
struct TimingRecord {
  // Written before the call is posted.
  /// The collective and its bytes.
  std::uint64_t what;
  std::int64_t posted;

  // Written before the call is counted as finished.
  /// When the rank started to work on the call.
  std::int64_t began;
  std::int64_t ended;
  /// The time spent on reducing. A value above `ended - began` means all of that time.
  std::int64_t reducing;

  static constexpr std::uint64_t pack(Collective collective, std::uint64_t bytes) {
    return bytes << 8 | static_cast<std::uint8_t>(collective);
  }
  static constexpr Collective collective_in(std::uint64_t what) {
    return static_cast<Collective>(what & 0xff);
  }
  static constexpr std::uint64_t bytes_in(std::uint64_t what) { return what >> 8; }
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
  /// One more than the number of the last call in which this rank could not read another's buffer.
  /// All ranks then do that call again, through the slots.
  std::atomic<std::uint64_t> unreadable;
  /// One more than the number of the last call that this rank has finished in the lane.
  alignas(2 * kCacheLine) std::atomic<std::uint64_t> finished;
  std::array<TimingRecord, kTimingRingSize> timing_ring;

  LaneHeader& lane_header(std::uint64_t call) { return lane_headers[call % lane_headers.size()]; }
};

}  // namespace huddle::shm
