#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <numeric>
#include <span>

#include "shm/memory/lane.h"
#include "shm/memory/staging_window.h"

namespace huddle::client {

/// How one rank cuts its input for a call into chunks, and where it puts them. Other ranks work out
/// the same from its header.
struct SlotLayout {
  /// What a rank knows of the call without looking at the rank whose input is laid out.
  struct Terms {
    std::size_t width = 1;
    /// How many blocks of a chunk lie side by side, one for each reader. It is 1 if all read the
    /// same.
    std::size_t subslots = 1;
    std::size_t slot_bytes = 0;
    /// Some ranks only write and others only read, so they gain from working at the same time.
    /// In a tree that is not so, since each further chunk is another wait for all ranks.
    bool is_one_way = false;
    /// The subslot that this rank reads.
    std::size_t reader = 0;
  };

  SlotLayout() = default;
  /// `longest` counts the elements of the rank's longest block. If the blocks are uneven, `counts`
  /// points to those of all.
  SlotLayout(const Terms& terms, std::uint64_t longest, const std::uint64_t* counts)
      : step_(longest), width_(terms.width) {
    const std::size_t block_bytes = longest * width_;
    if (terms.subslots * block_bytes > shm::LaneHeader::kInlineBytes) {
      const std::size_t step_bytes = max_step_bytes(terms, block_bytes);
      step_ = std::min(longest, step_bytes / width_);
      chunks = step_ == longest ? 1 : static_cast<std::uint32_t>((longest + step_ - 1) / step_);
      stride_ = std::bit_ceil(terms.subslots * step_ * width_);
    }
    reader_offset = terms.reader * step_ * width_;
    if (chunks > 1 && terms.subslots > 1 && counts != nullptr) {
      divide_by_size({counts, terms.subslots}, terms.reader);
    }
  }

  /// The elements that a block of this many has in each chunk.
  std::uint64_t step_of(std::uint64_t count) const {
    if (step_ != kBySize) return step_;
    const std::uint64_t line = kCacheLine / width_;
    return (count + chunks * line - 1) / (chunks * line) * line;
  }
  /// Whether the input travels in the lane header itself, and so needs no slot.
  bool is_inline() const { return chunks == 0; }
  /// The size of a chunk, rounded up to a power of two.
  std::size_t stride() const { return stride_; }

  std::uint32_t chunks = 0;
  /// Where the subslot of `Terms::reader` lies in a chunk.
  std::size_t reader_offset = 0;

 private:
  static constexpr std::size_t kMinSubslotBytes = 16 << 10;
  static constexpr std::size_t kMinPipelinedBytes = 32 << 10;
  static constexpr std::uint64_t kBySize = UINT64_MAX;

  static std::size_t max_step_bytes(const Terms& terms, std::size_t block_bytes) {
    std::size_t bytes = std::max(shm::kLaneChunkBytes / terms.subslots, kMinSubslotBytes);
    if (terms.is_one_way) {
      bytes = std::min(std::max(std::bit_floor(block_bytes / 4), kMinPipelinedBytes), bytes);
    }
    return std::min(bytes, terms.slot_bytes / terms.subslots) / kCacheLine * kCacheLine;
  }

  /// Gives each block a subslot in proportion to its size. Every chunk needs every rank, so with
  /// equal subslots one long block would cost many times the waits that its bytes call for.
  void divide_by_size(std::span<const std::uint64_t> counts, std::size_t reader) {
    // Each subslot is rounded up to whole cache lines.
    const std::uint64_t room = counts.size() * (step_ - kCacheLine / width_);
    const std::uint64_t total = std::accumulate(counts.begin(), counts.end(), std::uint64_t{0});
    // With a second chunk, the rank cannot finish and reuse its list before all others have read
    // it.
    chunks = static_cast<std::uint32_t>(std::max<std::uint64_t>(2, (total + room - 1) / room));
    step_ = kBySize;
    reader_offset = 0;
    for (const std::uint64_t count : counts.first(reader)) reader_offset += step_of(count) * width_;
  }

  std::uint64_t step_ = 0;
  std::size_t width_ = 1;
  std::size_t stride_ = 0;
};

}  // namespace huddle::client
