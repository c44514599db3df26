#pragma once

#include <cstdint>
#include <span>

#include "libclient/call/call.h"
#include "libclient/lane/slot_writer.h"
#include "shm/memory/lane.h"

namespace huddle::client {

/// How the data of one call crosses the lane, piece by piece. It moves bytes, and knows nothing of
/// when it may. All ranks of a call cut it alike.
///
/// A rank gives the others what they need of its input, by copying that into its slot, and takes
/// its output from their slots and its own input. In a large allreduce that would have every rank
/// fold everything, so there each first folds one share of the piece, and shares out the result.
class LaneSchedule {
 public:
  /// One piece's slots.
  struct Slots {
    std::byte* own = nullptr;
    /// By rank. They are changed.
    std::span<const std::byte*> all;
  };

  /// Whether this rank can do the call in the lane, and it would be quicker there.
  static bool suits(const CollectiveCall& call);

  LaneSchedule(const CollectiveCall& call, int rank, int ranks, std::size_t slot_bytes,
               SlotWriter& writer);

  /// The call's, but that of a v form has the count that all of its blocks have.
  const shm::Signature& signature() const { return signature_; }
  /// Its one piece lies in the bids' words, and takes no slot and no number.
  bool is_inline() const { return is_inline_; }
  bool has_reduce_scatter() const { return has_reduce_scatter_; }
  /// That take a slot.
  std::uint32_t chunks() const { return is_inline_ ? 0 : slicing_.slices(); }
  /// Whether it can be given whole, and suits the lane on any host memory.
  bool fits_one_chunk() const { return fits_one_chunk_; }
  /// Whether the stage is the one in which it folds.
  bool folds_in(shm::Stage stage) const {
    return reduces_ && stage == (has_reduce_scatter_ ? shm::kReduceScatter : shm::kCopyOut);
  }
  /// Where in its slot the piece with this number lies. Small pieces wander through the slot, since
  /// a line is slow to write while it is still in the cache of the core that last read it.
  std::size_t offset_of(std::uint64_t number) const {
    return number / shm::kWindow % positions_ * stride_;
  }

  void copy_in(const CollectiveCall& call, std::uint32_t chunk, std::byte* slot) const;
  /// The other two stages. `scales` are by rank.
  void receive(const CollectiveCall& call, shm::Stage stage, std::uint32_t chunk,
               const Slots& slots, std::span<const double> scales) const;

  shm::LaneState state = shm::LaneState::kWilling;
  /// Since it posted the call, the rank has found a bid missing.
  bool has_polled = false;

 private:
  /// Elements of a block, and where in a slot's first bay they lie.
  struct Range {
    std::uint64_t begin;
    std::uint64_t end;
    std::size_t offset;
  };

  Range range_of(std::uint32_t chunk) const;
  Range shard_of(const CollectiveCall& call, std::uint32_t chunk, std::uint32_t rank) const;
  void fold(const CollectiveCall& call, Range range, const Slots& slots,
            std::span<const double> scales) const;
  void copy_blocks(const CollectiveCall& call, Range range, const Slots& slots) const;

  SlotWriter* writer_;
  std::uint32_t rank_;
  std::uint32_t ranks_;
  shm::Signature signature_;
  shm::Slicing slicing_;
  /// Between the blocks in a slot, or 0 if a rank gives all of the others the same.
  std::size_t subslot_bytes_ = 0;
  std::size_t stride_;
  std::size_t positions_;
  bool reduces_;
  bool is_inline_;
  bool has_reduce_scatter_;
  bool fits_one_chunk_;
};

}  // namespace huddle::client
