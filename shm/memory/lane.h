// The lane: the part of the control segment through which the ranks of a one-node group do a
// collective among themselves, without the daemon.
//
// A rank publishes a LaneHeader for every collective, just before it posts the SubmissionEntry. If
// every rank can do the call in the lane, and their signatures are equal, they do it there.
// Otherwise the daemon runs it. The ranks decide this from the headers and the daemon from the
// entries, which say the same.
//
// Data passes through the slots in chunks, or for a small call through the header itself. Large
// blocks may instead be read straight from the ranks' buffers.
//
// Up to kMaxRanksWithoutTree ranks read each other's headers and progress. More form a tree of
// *sets*, each with headers and progress of its own that sum up those of its members. The member
// that completes a set writes those, and goes on to the set above. All ranks then read only the
// root. Ranks and sets are *places*: the ranks come first, and the root is the last.
//
// Once one rank has finished a call, the others can finish it without that rank.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "base/snapshot.h"
#include "shm/collective/signature.h"
#include "shm/collective/slicing.h"

namespace huddle::shm {

/// How many collectives a rank may have in its submission queue. Later ones wait in its own
/// process.
inline constexpr std::uint64_t kQueueDepth = 64;
inline constexpr std::size_t kMaxRanksWithoutTree = 4;
inline constexpr std::size_t kMaxSetSize = 8;
/// The usual size of a chunk. It is small enough for all of a rank's slots to stay in its core's
/// cache.
inline constexpr std::size_t kLaneChunkBytes = 256 << 10;
/// How many calls the ranks may be ahead of what the daemon has recorded. Recording one takes time
/// for each rank, so a larger group uses only a part of its rings.
inline constexpr std::uint64_t kTimingRingSize = 8192;
constexpr std::uint64_t timing_ring_size(std::size_t ranks) {
  return std::clamp(kTimingRingSize * 16 / std::bit_ceil(ranks), 8 * kQueueDepth, kTimingRingSize);
}
/// The daemon sleeps while the ranks use the lane. Local rank 0 wakes it once in so many calls, to
/// make room in the timing rings.
constexpr std::uint64_t timing_batch(std::uint64_t ring_size) { return ring_size * 3 / 8; }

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
  /// In a set's header: a rank is writing it.
  kClaimed = 15,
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
  LaneState least() const { return least_; }
  std::uint64_t balance() const { return balance_; }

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
  /// Whether it is of an uneven all-to-all, in which only `kind` is the same on all ranks.
  constexpr bool may_differ() const {
    return (kind & 0xff) ==
           kind_of({.collective = Collective::kAlltoall, .form = CountForm::kUneven});
  }
  constexpr bool agrees_with(const LaneSignature& other) const {
    return kind == other.kind &&
           (may_differ() || (longest == other.longest && digest == other.digest));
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
    static constexpr bool is_published(std::uint64_t word, std::uint64_t call) {
      return is_for(word, call) && unpack(word).state != LaneState::kClaimed;
    }
  };

  static constexpr std::size_t kInlineBytes = 216;

  /// It is stored last, which publishes the rest.
  std::atomic<std::uint64_t> stamp;
  LaneSignature signature;
  /// The bits of the scale factor if the call reduces, and otherwise the address of the input.
  std::uint64_t word;
  /// What the other ranks need of the input, if it fits. In the root, the result of such an
  /// allreduce.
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

/// How many headers each place has. Twice the queue's depth is enough: a rank that has finished
/// call n + kQueueDepth knows that all ranks have finished call n.
inline constexpr std::size_t kLaneHeaders = 2 * kQueueDepth;

/// How far a rank has got, or all ranks of a set.
struct alignas(2 * kCacheLine) LaneProgress {
  /// For each stage, how many chunks have been through it. Chunks are numbered from 0 across all
  /// calls.
  std::array<std::atomic<std::uint64_t>, kStages> chunks;
  /// When a rank's `chunks` last grew. A call that is copied in at one go does not update it.
  std::atomic<std::int64_t> moved;
  /// Nonzero while a rank carries a header up the tree after it has posted the call. It tells the
  /// daemon whom to blame if the header never arrives.
  std::atomic<std::uint32_t> is_carrying;
  /// In the root, for each slot: how many ranks have reduced their shard of the chunk there.
  std::array<std::atomic<std::uint32_t>, kWindow> shards_reduced;
};

/// What a sleeping rank waits for in the root of the tree, in one word: that a stage has been
/// passed for so many chunks or, with kStages, that the header of a call is there.
constexpr std::uint64_t pack_awaited(Stage stage, std::uint64_t count) {
  return count << 2 | stage;
}
constexpr std::pair<Stage, std::uint64_t> unpack_awaited(std::uint64_t word) {
  return {static_cast<Stage>(word & 3), word >> 2};
}
constexpr std::uint64_t awaited_header(std::uint64_t call) {
  return pack_awaited(kStages, call + 1);
}

/// What the daemon reads of one rank's calls in the lane.
struct LaneArea {
  /// One more than the number of the last call that this rank has finished in the lane.
  alignas(2 * kCacheLine) std::atomic<std::uint64_t> finished;
  std::array<TimingRecord, kTimingRingSize> timing_ring;
};

}  // namespace huddle::shm
