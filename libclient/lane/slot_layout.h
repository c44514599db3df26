#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

#include "shm/memory/lane.h"
#include "shm/memory/staging_window.h"

namespace huddle::client {

/// How one rank cuts its input for a call into chunks, and where it puts them. Other ranks work out
/// the same from its header.
struct SlotLayout {
  /// What is the same for all ranks of the call.
  struct Terms {
    std::size_t width = 1;
    /// How many blocks of a chunk lie side by side, one for each reader. It is 1 if all read the
    /// same.
    std::size_t subslots = 1;
    std::size_t slot_bytes = 0;
    /// Some ranks only write and others only read, so they gain from working at the same time.
    bool is_one_way = false;
  };

  SlotLayout() = default;
  /// `longest` counts the elements of the rank's longest block.
  SlotLayout(const Terms& terms, std::uint64_t longest) {
    const std::size_t block_bytes = longest * terms.width;
    step = longest;
    subslot_bytes = terms.subslots == 1 ? 0 : block_bytes;
    if (terms.subslots * block_bytes <= shm::LaneHeader::kInlineBytes) return;

    std::size_t step_bytes = std::max(kChunkBytes / terms.subslots, kMinSubslotBytes);
    if (terms.is_one_way) {
      step_bytes =
          std::min(std::max(std::bit_floor(block_bytes / 4), kMinPipelinedBytes), step_bytes);
    }
    step_bytes = std::min(step_bytes, terms.slot_bytes / terms.subslots) / kCacheLine * kCacheLine;
    chunks = 1;
    if (block_bytes > step_bytes) {
      step = step_bytes / terms.width;
      subslot_bytes = std::min(subslot_bytes, step_bytes);
      chunks = static_cast<std::uint32_t>((block_bytes + step_bytes - 1) / step_bytes);
    }
    stride = std::bit_ceil(terms.subslots * step * terms.width);
    offset_mask = std::bit_floor(std::min(terms.slot_bytes, kChunkBytes)) - 1;
  }

  /// Whether the input travels in the lane header itself, and so needs no slot.
  bool is_inline() const { return chunks == 0; }
  /// Where a chunk lies in its slot, by its number across all calls. Small chunks rotate through
  /// the slot, because a cache line is slow to write while the core that last read it still has it.
  std::size_t offset_of(std::uint64_t number) const {
    return number / shm::kWindow * stride & offset_mask;
  }

  std::uint32_t chunks = 0;
  /// The elements of each block that are in one chunk.
  std::uint64_t step = 0;
  /// The distance between the blocks of a chunk, or 0 if all ranks read the same one.
  std::size_t subslot_bytes = 0;
  std::size_t stride = 0;
  std::size_t offset_mask = 0;

 private:
  /// Small enough for all of a rank's slots to stay in its core's cache.
  static constexpr std::size_t kChunkBytes = 256 << 10;
  static constexpr std::size_t kMinSubslotBytes = 16 << 10;
  static constexpr std::size_t kMinPipelinedBytes = 32 << 10;
};

}  // namespace huddle::client
