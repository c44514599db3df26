#pragma once

#include <cstdint>
#include <span>

#include "libclient/call/call.h"
#include "libclient/lane/slot_writer.h"
#include "shm/memory/lane.h"

namespace huddle::client {

/// How the data of one call moves through the lane, chunk by chunk. It does the copying and
/// reducing, and leaves it to Lane to say when. All ranks cut a call into the same chunks.
///
/// A rank copies what the others need of its input into its own slot. It then makes its output from
/// their slots and its own input. In a large allreduce every rank would thus reduce all of the
/// data, so that has a reduce-scatter stage in between: each rank reduces one shard of the chunk
/// into its slot, from where the others copy it out.
class LaneSchedule {
 public:
  /// The ranks' slots for one chunk.
  struct Slots {
    std::byte* own = nullptr;
    /// Indexed by rank. `receive` overwrites the pointers.
    std::span<const std::byte*> all;
  };

  /// Whether this rank can do the call in the lane, and it would be quicker there.
  static bool suits(const CollectiveCall& call);

  LaneSchedule(const CollectiveCall& call, int rank, int ranks, std::size_t slot_bytes,
               SlotWriter& writer);

  /// The call's signature, except that for a v form it has the count that all blocks share.
  const shm::Signature& signature() const { return signature_; }
  /// Whether the input travels in the lane header itself, and so needs no slot.
  bool is_inline() const { return is_inline_; }
  bool has_reduce_scatter() const { return has_reduce_scatter_; }
  /// How many chunks pass through slots, which is none for an inline call.
  std::uint32_t chunks() const { return is_inline_ ? 0 : slicing_.slices(); }
  /// Whether one copy-in is all that the other ranks need, and the call suits the lane on any host
  /// memory. Such a call can be cached.
  bool fits_one_chunk() const { return fits_one_chunk_; }
  /// Whether this is the stage in which the call reduces.
  bool folds_in(shm::Stage stage) const {
    return reduces_ && stage == (has_reduce_scatter_ ? shm::kReduceScatter : shm::kCopyOut);
  }
  /// Where a chunk lies in its slot, by its number across all calls. Small chunks rotate through
  /// the slot, because a cache line is slow to write while the core that last read it still has it.
  std::size_t offset_of(std::uint64_t number) const {
    return number / shm::kWindow % positions_ * stride_;
  }

  void copy_in(const CollectiveCall& call, std::uint32_t chunk, std::byte* slot) const;
  /// Does the reduce-scatter or the copy-out stage. `scales` are indexed by rank.
  void receive(const CollectiveCall& call, shm::Stage stage, std::uint32_t chunk,
               const Slots& slots, std::span<const double> scales) const;

  /// What this rank published in its header.
  shm::LaneState state = shm::LaneState::kWilling;
  /// Since it posted the call, this rank has polled the lane and found that it had to wait.
  bool has_polled = false;

 private:
  /// Some elements of a block, and the byte offset at which they lie in a subslot.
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
  /// The distance between the blocks in a slot, or 0 if all other ranks read the same data.
  std::size_t subslot_bytes_ = 0;
  /// A slot has room for `positions_` chunks, which are `stride_` bytes apart.
  std::size_t stride_;
  std::size_t positions_;
  bool reduces_;
  bool is_inline_;
  bool has_reduce_scatter_;
  bool fits_one_chunk_;
};

}  // namespace huddle::client
