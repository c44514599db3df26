#pragma once

#include <cstdint>
#include <span>

#include "libclient/call/call.h"
#include "libclient/lane/slot_layout.h"
#include "libclient/lane/slot_writer.h"
#include "shm/memory/control_segment.h"

namespace huddle::client {

/// How the data of one call moves through the lane's slots, chunk by chunk. It does the copying and
/// reducing, and leaves it to Lane to say when.
///
/// A rank copies what the others need of its input into its own slot. It then makes its output from
/// their slots and its own input. In a large allreduce on many ranks, every rank would thus reduce
/// all of the data, so that has a reduce-scatter stage in between: each rank reduces one shard of
/// the chunk into its slot, from where the others copy it out.
///
/// In a lane with a tree, every allreduce is reduced only once, into the root's slot. As many ranks
/// take a shard as the chunk has pages. If that is one, the rank that completes the root does it.
class LaneSchedule {
 public:
  /// The ranks' slots for one chunk.
  struct Slots {
    /// Where a reduce-scatter leaves its result: in the rank's own slot, or in the root's.
    std::byte* result = nullptr;
    /// Indexed by rank. Only the `sources` are needed, and `receive` overwrites them.
    std::span<const std::byte*> all;
    /// Indexed by rank if the call `has_own_layouts`, and otherwise unused.
    std::span<const SlotLayout> layouts;
    /// Indexed by rank if the call scales its inputs.
    std::span<const double> scales;
  };

  /// Whether this rank can do the call in the lane, and it would be quicker there.
  static bool suits(const CollectiveCall& call);
  /// Whether it is so small that this holds on any host memory. Such a call can be cached.
  static bool is_small(const CollectiveCall& call);

  LaneSchedule(const CollectiveCall& call, int rank, const shm::ControlSegment& segment,
               SlotWriter& writer);

  const shm::LaneSignature& signature() const { return signature_; }
  const shm::Traits& traits() const { return *traits_; }
  const SlotLayout& layout() const { return layout_; }
  /// Whether it is an uneven all-to-all, in which no rank knows the sizes of the others' inputs.
  bool has_own_layouts() const { return has_own_layouts_; }
  SlotLayout layout_for(std::uint64_t longest, const std::uint64_t* counts) const {
    return {terms_, longest, counts};
  }
  /// What this rank adds to the shm::LaneVote.
  std::uint64_t balance() const { return has_own_layouts_ ? signature_.digest : 0; }
  bool has_reduce_scatter() const { return has_reduce_scatter_; }
  /// How many ranks reduce an allreduce in a tree, and 0 for any other call.
  std::uint32_t shards() const { return shards_; }
  bool is_reduced_at_once() const { return shards_ != 0 && !has_reduce_scatter_; }
  /// Whether this rank has a part in the reduce-scatter.
  bool has_shard() const { return has_reduce_scatter_ && (shards_ == 0 || shard_ < shards_); }
  /// The ranks from the first to before the second, whose slots the stage reads.
  std::pair<std::uint32_t, std::uint32_t> sources(const CollectiveCall& call,
                                                  shm::Stage stage) const;
  /// Whether this is the stage in which the call reduces.
  bool folds_in(shm::Stage stage) const {
    return traits_->reduces && stage == (has_reduce_scatter_ ? shm::kReduceScatter : shm::kCopyOut);
  }

  void copy_in(const CollectiveCall& call, std::uint32_t chunk, std::byte* slot) const;
  /// Reduces this rank's shard, or the whole of a call that `is_reduced_at_once`, in a tree.
  void reduce_shard(const CollectiveCall& call, std::uint32_t chunk, const Slots& slots) const;
  /// Does the reduce-scatter or the copy-out stage.
  void receive(const CollectiveCall& call, shm::Stage stage, std::uint32_t chunk,
               const Slots& slots) const;

  /// What this rank published in its header.
  shm::LaneState state = shm::LaneState::kWilling;
  /// In a tree, the header has been held back until the first chunk can be copied in.
  bool is_held_back = false;
  /// Since it posted the call, this rank has polled the lane and found that it had to wait.
  bool has_polled = false;
  /// If the call may be large enough for one copy, how long it took to publish.
  Duration time_to_publish{};

 private:
  /// Some elements of a block, and the byte offset at which they lie in a subslot.
  struct Range {
    std::uint64_t begin;
    std::uint64_t end;
    std::size_t offset;
  };

  /// The part of a block of `count` elements that is in a chunk.
  static Range range_of(std::uint64_t count, std::uint32_t chunk, const SlotLayout& layout);
  Range shard_of(const CollectiveCall& call, std::uint32_t chunk, std::uint32_t shard) const;
  void fold(const CollectiveCall& call, Range range, const Slots& slots) const;
  void copy_blocks(const CollectiveCall& call, std::uint32_t chunk, const Slots& slots) const;

  SlotWriter* writer_;
  const shm::Traits* traits_;
  std::uint32_t rank_;
  std::uint32_t ranks_;
  shm::LaneSignature signature_;
  SlotLayout::Terms terms_;
  SlotLayout layout_;
  bool has_own_layouts_;
  std::uint32_t shards_ = 0;
  std::uint32_t shard_ = 0;
  bool has_reduce_scatter_;
};

}  // namespace huddle::client
