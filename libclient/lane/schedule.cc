#include "libclient/lane/schedule.h"

#include <algorithm>

#include "kernels/copy.h"
#include "kernels/fold.h"

namespace huddle::client {
namespace {

/// The daemon is quicker for a larger call on shared buffers, since it need not copy them.
constexpr std::size_t kMaxBytesOnSharedBuffers = 128 << 10;
/// Small enough for all of a rank's slots to stay in its core's cache. Smaller chunks are no
/// faster.
constexpr std::size_t kChunkBytes = 256 << 10;
constexpr std::size_t kMinSubslotBytes = 16 << 10;
/// Processors fetch cache lines in pairs.
constexpr std::size_t kStrideUnit = 2 * kCacheLine;
/// A reduce-scatter costs one more wait. It pays once each rank would otherwise read this much.
constexpr std::size_t kMinReduceScatterBytes = 128 << 10;
/// An output of this size would not stay in a cache anyway. Streaming stores and prefetching speed
/// up a large broadcast's output, but not an allreduce of 1 MiB. Nor do they help the slots, except
/// in the case that SlotWriter detects.
constexpr std::size_t kMinBytesPastCache = 8 << 20;

/// Calls `visit(memory, offset)` for each contiguous span of a range, with its offset in the
/// subslot.
void for_each_in_range(const Buffer& buffer, const shm::BufferBlocks& blocks, std::uint32_t block,
                       std::size_t width, const auto& range, const auto& visit) {
  buffer.for_each_span(
      blocks, block, width, range.begin, range.end,
      [&](std::span<std::byte> memory, std::size_t done) { visit(memory, range.offset + done); });
}

void copy_to_slot(const CollectiveCall& call, std::uint32_t block, const auto& range,
                  std::byte* slot, SlotWriter& writer) {
  for_each_in_range(call.in, call.shape.in, block, call.shape.width, range,
                    [&](std::span<std::byte> memory, std::size_t offset) {
                      writer.copy(slot + offset, memory.data(), memory.size());
                    });
}

void write_output(const CollectiveCall& call, std::span<std::byte> out, const std::byte* from) {
  // An allreduce is mostly in place, so its output is in the cache from being read.
  const bool is_cold = call.out.bytes >= kMinBytesPastCache &&
                       call.signature.collective != shm::Collective::kAllreduce;
  if (is_cold) return kernels::copy_past_cache(out.data(), from, out.size());
  kernels::copy(out.data(), from, out.size());
}

void copy_from_slot(const CollectiveCall& call, std::uint32_t block, const auto& range,
                    const std::byte* slot) {
  for_each_in_range(call.out, call.shape.out, block, call.shape.width, range,
                    [&](std::span<std::byte> memory, std::size_t offset) {
                      write_output(call, memory, slot + offset);
                    });
}

/// Calls `visit(in, out, done)` for each contiguous span of the data that goes from a rank's input
/// to its own output. `done` counts the bytes of the earlier spans.
void for_each_own(const CollectiveCall& call, std::uint32_t rank, const auto& range,
                  const auto& visit) {
  const shm::Shape& shape = call.shape;
  const std::uint32_t block = shape.subslots == 1 ? 0 : rank;
  call.out.for_each_span(
      shape.out, block, shape.width, range.begin, range.end,
      [&](std::span<std::byte> out, std::size_t done) {
        // A coalesced call's input and output are split at the same elements, so the spans match.
        const std::uint64_t at = range.begin + (done == 0 ? 0 : done / shape.width);
        visit(call.in.span_at(shape.in, block, shape.width, at, range.end).data(), out, done);
      });
}

}  // namespace

bool LaneSchedule::suits(const CollectiveCall& call) {
  if (call.rejection || !call.even_count() || call.in.device || call.out.device) {
    return false;
  }
  return call.shape.bytes() <= kMaxBytesOnSharedBuffers || call.in.staged() || call.out.staged();
}

LaneSchedule::LaneSchedule(const CollectiveCall& call, int rank, int ranks, std::size_t slot_bytes,
                           SlotWriter& writer)
    : writer_(&writer),
      rank_(static_cast<std::uint32_t>(rank)),
      ranks_(static_cast<std::uint32_t>(ranks)),
      signature_(call.signature) {
  signature_.count = call.even_count().value();
  const shm::Signature& signature = signature_;
  const shm::Traits& kind = traits(signature.collective);
  const std::size_t block_bytes = signature.count * call.shape.width;
  const std::size_t subslots = kind.in == shm::Side::kAllBlocks ? ranks_ : 1;
  reduces_ = kind.reduces;
  is_inline_ =
      subslots * block_bytes <= sizeof(shm::LaneHeader::word) && signature.op != HUDDLE_PREMUL_SUM;
  has_reduce_scatter_ = signature.collective == shm::Collective::kAllreduce &&
                        block_bytes * (ranks_ - 1) > kMinReduceScatterBytes;

  std::size_t step_bytes = std::min(kChunkBytes, slot_bytes);
  if (subslots != 1) {
    step_bytes =
        std::min(std::max(kChunkBytes / subslots, kMinSubslotBytes), slot_bytes / subslots);
    step_bytes -= step_bytes % kCacheLine;
    subslot_bytes_ = std::min(step_bytes, block_bytes);
  }
  slicing_ = shm::Slicing(signature.count, step_bytes / call.shape.width);
  const std::size_t used = subslots * std::min(step_bytes, block_bytes);
  stride_ = (used / kStrideUnit + (used % kStrideUnit != 0 || used == 0 ? 1 : 0)) * kStrideUnit;
  positions_ = slot_bytes / stride_;
  fits_one_chunk_ =
      chunks() <= 1 && !has_reduce_scatter_ && call.shape.bytes() <= kMaxBytesOnSharedBuffers;
}

LaneSchedule::Range LaneSchedule::range_of(std::uint32_t chunk) const {
  const std::uint64_t begin = slicing_.begin(chunk);
  return {begin, begin + slicing_.part_of(signature_.count, chunk), 0};
}

LaneSchedule::Range LaneSchedule::shard_of(const CollectiveCall& call, std::uint32_t chunk,
                                           std::uint32_t rank) const {
  const Range whole = range_of(chunk);
  // No two ranks' shares have a cache line in common.
  const std::uint64_t lines = (whole.end - whole.begin + kCacheLine - 1) / kCacheLine;
  const auto start = [&](std::uint64_t of) {
    return std::min(whole.end, whole.begin + lines * of / ranks_ * kCacheLine);
  };
  return {start(rank), start(rank + 1), (start(rank) - whole.begin) * call.shape.width};
}

void LaneSchedule::copy_in(const CollectiveCall& call, std::uint32_t chunk, std::byte* slot) const {
  if (call.in.bytes == 0) return;
  const Range whole = range_of(chunk);
  if (has_reduce_scatter_) {
    const Range own = shard_of(call, chunk, rank_);
    copy_to_slot(call, 0, Range{whole.begin, own.begin, 0}, slot, *writer_);
    copy_to_slot(call, 0, Range{own.end, whole.end, (own.end - whole.begin) * call.shape.width},
                 slot, *writer_);
  } else if (subslot_bytes_ == 0) {
    // The root of a reduce or a gather has the only output, so no other rank needs its input.
    if (call.out.bytes != 0 && traits(call.signature.collective).root_out) return;
    copy_to_slot(call, call.shape.in.first(), whole, slot, *writer_);
  } else {
    for (std::uint32_t block = 0; block < ranks_; ++block) {
      if (block != rank_) copy_to_slot(call, block, whole, slot + block * subslot_bytes_, *writer_);
    }
  }
}

void LaneSchedule::receive(const CollectiveCall& call, shm::Stage stage, std::uint32_t chunk,
                           const Slots& slots, std::span<const double> scales) const {
  if (call.out.bytes == 0) return;
  if (folds_in(stage)) {
    fold(call, has_reduce_scatter_ ? shard_of(call, chunk, rank_) : range_of(chunk), slots, scales);
  } else if (has_reduce_scatter_) {
    for (std::uint32_t from = 0; from < ranks_; ++from) {
      if (from != rank_) copy_from_slot(call, 0, shard_of(call, chunk, from), slots.all[from]);
    }
  } else {
    copy_blocks(call, range_of(chunk), slots);
  }
}

void LaneSchedule::fold(const CollectiveCall& call, Range range, const Slots& slots,
                        std::span<const double> scales) const {
  const bool writes_twice = has_reduce_scatter_ && !writer_->bypasses_cache();
  std::size_t next = rank_ * subslot_bytes_ + range.offset;
  for_each_own(call, rank_, range,
               [&](const std::byte* in, std::span<std::byte> out, std::size_t done) {
                 for (std::uint32_t from = 0; from < ranks_; ++from)
                   slots.all[from] = from == rank_ ? in : slots.all[from] + next;
                 next = out.size();
                 const std::array destinations{out.data(), slots.own + range.offset + done};
                 kernels::run({.reduction = {call.signature.dtype, call.signature.op, ranks_},
                               .sources = slots.all,
                               .scales = scales,
                               .destinations = {destinations.data(), writes_twice ? 2U : 1U}},
                              0, out.size() / call.shape.width);
                 if (has_reduce_scatter_ && !writes_twice)
                   writer_->copy(destinations[1], out.data(), out.size());
               });
}

void LaneSchedule::copy_blocks(const CollectiveCall& call, Range range, const Slots& slots) const {
  const bool is_from_root = traits(call.signature.collective).root_in;
  for (std::uint32_t block = call.shape.out.first(); block < call.shape.out.end(); ++block) {
    const std::uint32_t from =
        is_from_root ? static_cast<std::uint32_t>(call.signature.root) : block;
    if (from != rank_) {
      copy_from_slot(call, block, range, slots.all[from] + rank_ * subslot_bytes_);
      continue;
    }
    for_each_own(call, rank_, range, [&](const std::byte* in, std::span<std::byte> out, auto) {
      if (in != out.data()) write_output(call, out, in);
    });
  }
}

}  // namespace huddle::client
