#include "libclient/lane/schedule.h"

#include <algorithm>

#include "kernels/fold.h"
#include "libclient/lane/output.h"

namespace huddle::client {
namespace {

/// The daemon is quicker for a larger call on shared buffers, since it need not copy them. A v form
/// stays in the lane, because one rank's large block would take every rank's small ones along.
constexpr std::size_t kMaxBytesOnSharedBuffers = 128 << 10;
/// A reduce-scatter costs one more wait. It pays once each rank would otherwise read this much. Of
/// two ranks, each reads as much of the other's memory either way.
constexpr std::size_t kMinReduceScatterBytes = 128 << 10;

/// A smaller shard would have each of its pages mapped by several ranks.
constexpr std::size_t kMinShardBytes = 4 << 10;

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

void copy_out(const CollectiveCall& call, std::span<std::byte> out, const std::byte* from) {
  // An allreduce is mostly in place, so its output is in the cache from being read.
  const bool is_warm = call.signature.collective == shm::Collective::kAllreduce;
  write_output(out, from, is_warm ? 0 : call.out.bytes);
}

void copy_from_slot(const CollectiveCall& call, std::uint32_t block, const auto& range,
                    const std::byte* slot) {
  for_each_in_range(call.out, call.shape.out, block, call.shape.width, range,
                    [&](std::span<std::byte> memory, std::size_t offset) {
                      copy_out(call, memory, slot + offset);
                    });
}

/// Calls `visit(in, out, done)` for each contiguous span of the data that goes from a rank's input
/// to its own output. `done` counts the bytes of the earlier spans.
void for_each_own(const CollectiveCall& call, std::uint32_t rank, const auto& range,
                  const auto& visit) {
  const shm::Shape& shape = call.shape;
  const std::uint32_t block = shape.subslots == 1 ? 0 : rank;
  if (call.out.parts.empty() && call.in.parts.empty()) {
    if (range.begin >= range.end) return;
    const std::span out = call.out.span_at(shape.out, block, shape.width, range.begin, range.end);
    return visit(call.in.data + (shape.in.start(block) + range.begin) * shape.width, out, 0);
  }
  call.out.for_each_span(
      shape.out, block, shape.width, range.begin, range.end,
      [&](std::span<std::byte> out, std::size_t done) {
        // A coalesced call's input and output are split at the same elements, so the spans match.
        const std::uint64_t at = range.begin + done / shape.width;
        visit(call.in.span_at(shape.in, block, shape.width, at, range.end).data(), out, done);
      });
}

}  // namespace

bool LaneSchedule::suits(const CollectiveCall& call) {
  if (call.rejection || call.signature.collective == shm::Collective::kSparseAllreduce ||
      call.in.device || call.out.device) {
    return false;
  }
  return is_small(call) || call.in.staged() || call.out.staged() ||
         call.signature.form == shm::CountForm::kUneven;
}

bool LaneSchedule::is_small(const CollectiveCall& call) {
  return std::max(call.shape.bytes(), call.shape.out.total() * call.shape.width) <=
         kMaxBytesOnSharedBuffers;
}

LaneSchedule::LaneSchedule(const CollectiveCall& call, int rank, const shm::ControlSegment& segment,
                           SlotWriter& writer)
    : writer_(&writer),
      traits_(&shm::traits(call.signature.collective)),
      rank_(static_cast<std::uint32_t>(rank)),
      ranks_(static_cast<std::uint32_t>(segment.local_ranks())),
      signature_{shm::LaneSignature::kind_of(call.signature), call.shape.all.longest(),
                 call.signature.digest},
      terms_{call.shape.width, traits_->in == shm::Side::kAllBlocks ? ranks_ : 1U,
             segment.lane_slot_bytes(), traits_->has_root() && !segment.has_lane_tree(),
             traits_->in == shm::Side::kAllBlocks ? rank_ : 0U},
      layout_(terms_, signature_.longest, call.list.empty() ? nullptr : call.list.data()),
      has_own_layouts_(call.signature.collective == shm::Collective::kAlltoall &&
                       !call.list.empty()),
      has_reduce_scatter_(call.signature.collective == shm::Collective::kAllreduce && ranks_ > 2 &&
                          !layout_.is_inline() &&
                          call.shape.bytes() * (ranks_ - 1) > kMinReduceScatterBytes) {
  if (has_own_layouts_) signature_.digest = shm::balance_of(shm::Rank{rank}, call.list);
  if (!segment.has_lane_tree() || call.signature.collective != shm::Collective::kAllreduce) return;
  const std::size_t chunk_bytes = layout_.step_of(signature_.longest) * terms_.width;
  shards_ =
      static_cast<std::uint32_t>(std::clamp<std::size_t>(chunk_bytes / kMinShardBytes, 1, ranks_));
  has_reduce_scatter_ = shards_ > 1;
  // The shards are spread over the ranks, and so over the machine.
  const std::uint32_t spacing = ranks_ / shards_;
  shard_ = !has_reduce_scatter_ ? 0 : rank_ % spacing == 0 ? rank_ / spacing : shards_;
}

std::pair<std::uint32_t, std::uint32_t> LaneSchedule::sources(const CollectiveCall& call,
                                                              shm::Stage stage) const {
  if (call.out.bytes == 0 || (shards_ != 0 && stage == shm::kCopyOut)) return {};
  const auto root = static_cast<std::uint32_t>(call.signature.root);
  return traits_->root_in ? std::pair(root, root + 1) : std::pair(0U, ranks_);
}

LaneSchedule::Range LaneSchedule::range_of(std::uint64_t count, std::uint32_t chunk,
                                           const SlotLayout& layout) {
  const std::uint64_t step = layout.step_of(count);
  const std::uint64_t begin = std::min(count, chunk * step);
  return {begin, std::min(count, begin + step), 0};
}

LaneSchedule::Range LaneSchedule::shard_of(const CollectiveCall& call, std::uint32_t chunk,
                                           std::uint32_t shard) const {
  const Range whole = range_of(signature_.longest, chunk, layout_);
  // No two ranks' shares have a cache line in common.
  const std::uint64_t lines = (whole.end - whole.begin + kCacheLine - 1) / kCacheLine;
  const auto start = [&](std::uint64_t of) {
    return std::min(whole.end,
                    whole.begin + lines * of / (shards_ != 0 ? shards_ : ranks_) * kCacheLine);
  };
  return {start(shard), start(shard + 1), (start(shard) - whole.begin) * call.shape.width};
}

void LaneSchedule::copy_in(const CollectiveCall& call, std::uint32_t chunk, std::byte* slot) const {
  if (call.in.bytes == 0) return;
  const shm::BufferBlocks& blocks = call.shape.in;
  if (has_reduce_scatter_ && shards_ == 0) {
    const Range whole = range_of(signature_.longest, chunk, layout_);
    const Range own = shard_of(call, chunk, rank_);
    copy_to_slot(call, 0, Range{whole.begin, own.begin, 0}, slot, *writer_);
    copy_to_slot(call, 0, Range{own.end, whole.end, (own.end - whole.begin) * call.shape.width},
                 slot, *writer_);
    return;
  }
  // The root of a reduce or a gather has the only output, so no other rank needs its input.
  if (traits_->root_out && call.out.bytes != 0) return;
  for (std::uint32_t block = blocks.first(); block < blocks.end(); ++block) {
    const std::uint64_t count = blocks.count(block);
    if (terms_.subslots == 1 || block != rank_) {
      copy_to_slot(call, block, range_of(count, chunk, layout_), slot, *writer_);
    }
    slot += layout_.step_of(count) * terms_.width;
  }
}

void LaneSchedule::receive(const CollectiveCall& call, shm::Stage stage, std::uint32_t chunk,
                           const Slots& slots) const {
  if (call.out.bytes == 0) return;
  if (shards_ != 0) {
    if (stage == shm::kReduceScatter) return reduce_shard(call, chunk, slots);
    copy_from_slot(call, 0, range_of(signature_.longest, chunk, layout_), slots.result);
  } else if (folds_in(stage)) {
    fold(call,
         has_reduce_scatter_ ? shard_of(call, chunk, rank_)
                             : range_of(call.shape.out.longest(), chunk, layout_),
         slots);
  } else if (has_reduce_scatter_) {
    for (std::uint32_t from = 0; from < ranks_; ++from) {
      if (from != rank_) copy_from_slot(call, 0, shard_of(call, chunk, from), slots.all[from]);
    }
  } else {
    copy_blocks(call, chunk, slots);
  }
}

void LaneSchedule::reduce_shard(const CollectiveCall& call, std::uint32_t chunk,
                                const Slots& slots) const {
  const Range range = shard_of(call, chunk, shard_);
  if (range.begin == range.end) return;
  for (const std::byte*& source : slots.all) source += range.offset;
  const std::array destinations{slots.result + range.offset};
  kernels::run({.reduction = {call.signature.dtype, call.signature.op, ranks_},
                .sources = slots.all,
                .scales = slots.scales,
                .destinations = destinations},
               0, range.end - range.begin);
}

void LaneSchedule::fold(const CollectiveCall& call, Range range, const Slots& slots) const {
  std::size_t next = layout_.reader_offset + range.offset;
  for_each_own(call, rank_, range,
               [&](const std::byte* in, std::span<std::byte> out, std::size_t done) {
                 for (std::uint32_t from = 0; from < ranks_; ++from)
                   slots.all[from] = from == rank_ ? in : slots.all[from] + next;
                 next = out.size();
                 const std::array destinations{out.data()};
                 kernels::run({.reduction = {call.signature.dtype, call.signature.op, ranks_},
                               .sources = slots.all,
                               .scales = slots.scales,
                               .destinations = destinations},
                              0, out.size() >> std::countr_zero(call.shape.width));
                 // A copy overwrites lines that another core has read without fetching them first,
                 // which a second destination of the fold would.
                 if (has_reduce_scatter_)
                   writer_->copy(slots.result + range.offset + done, out.data(), out.size());
               });
}

void LaneSchedule::copy_blocks(const CollectiveCall& call, std::uint32_t chunk,
                               const Slots& slots) const {
  const shm::BufferBlocks& blocks = call.shape.out;
  for (std::uint32_t block = blocks.first(); block < blocks.end(); ++block) {
    const std::uint32_t from =
        traits_->root_in ? static_cast<std::uint32_t>(call.signature.root) : block;
    if (blocks.count(block) == 0) continue;
    const SlotLayout& layout = has_own_layouts_ ? slots.layouts[from] : layout_;
    const Range range = range_of(blocks.count(block), chunk, layout);
    if (from != rank_) {
      copy_from_slot(call, block, range, slots.all[from] + layout.reader_offset);
      continue;
    }
    for_each_own(call, rank_, range, [&](const std::byte* in, std::span<std::byte> out, auto) {
      if (in != out.data()) copy_out(call, out, in);
    });
  }
}

}  // namespace huddle::client
