#include "daemon/engine/slice_memory.h"

namespace huddle::daemon {

SliceMemory::SliceMemory(const Plan& plan, const NodeCall& call, const CallLayout& layout,
                         std::uint32_t slice, ScratchPool& pool)
    : call_(&call), layout_(&layout), slice_(slice), scratch_count_(plan.scratch_count) {
  const std::size_t bytes =
      plan.scratch_count * layout.scratch_bytes + plan.bounce_count * layout.element_bytes;
  if (bytes != 0 && call.gpu != nullptr) {
    pinned_ = call.gpu->pin(bytes);
  } else if (bytes != 0) {
    scratch_ = pool.acquire(bytes);
  }
}

GpuPointer SliceMemory::locate_for_gpu(const Span& span) const {
  return (span.is_rank_buffer() ? buffer_of(span)->gpu : pinned_) + offset_of(span);
}

std::size_t SliceMemory::width(const Span& span) const {
  return span.buffer == Buffer::kScratch ? layout_->scratch_bytes : layout_->element_bytes;
}

const RankMemory* SliceMemory::buffer_of(const Span& span) const {
  if (!span.is_rank_buffer()) return nullptr;
  const RankBuffers& buffers = call_->buffers[span.local_rank];
  const RankMemory& memory = span.buffer == Buffer::kInput ? buffers.in : buffers.out;
  return memory.is_staged() ? nullptr : &memory;
}

bool SliceMemory::is_in_gpu_memory(const Span& span) const {
  const RankMemory* memory = buffer_of(span);
  return memory != nullptr && memory->gpu;
}

std::uint64_t SliceMemory::offset_of(const Span& span) const {
  const auto from = [&](std::uint64_t start) { return (start + span.offset) * width(span); };
  if (span.buffer == Buffer::kScratch) return from(0);
  if (!span.is_rank_buffer()) return scratch_count_ * layout_->scratch_bytes + from(0);

  const RankBuffers& buffers = call_->buffers[span.local_rank];
  const bool is_input = span.buffer == Buffer::kInput;
  if (buffer_of(span) != nullptr) {
    const shm::BufferBlocks& blocks = is_input ? buffers.shape.in : buffers.shape.out;
    return from(blocks.start(span.block) + layout_->slicing.begin(slice_));
  }
  const std::uint64_t subslot = span.block + (is_input ? 0 : buffers.shape.first_out_subslot);
  return (buffers.first_slot + slice_) % buffers.slot_count * layout_->slot_bytes +
         from(subslot * layout_->slicing.step());
}

std::span<std::byte> SliceMemory::locate(const Span& span) const {
  std::byte* base = pinned_ ? pinned_.memory->host : scratch_.bytes().data();
  if (span.is_rank_buffer()) {
    const RankMemory* memory = buffer_of(span);
    base = memory != nullptr ? memory->host : call_->buffers[span.local_rank].slots.bytes.data();
  }
  return {base + offset_of(span), span.count * width(span)};
}

Region SliceMemory::region_of(const Span& span) const {
  if (span.is_rank_buffer()) {
    const RankMemory* memory = buffer_of(span);
    return memory != nullptr ? memory->region : call_->buffers[span.local_rank].slots;
  }
  if (pinned_) return {{pinned_.memory->host, pinned_.memory->bytes}, pinned_.memory};
  return scratch_.region();
}

}  // namespace huddle::daemon
