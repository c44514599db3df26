#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "libclient/memory/device_memory.h"
#include "libclient/memory/heap.h"
#include "shm/collective/shape.h"

namespace huddle::client {

/// A caller's input or output, and how the daemon reaches it. The daemon uses huddle_alloc memory
/// and exported GPU memory in place. Any other buffer is staged: the rank copies it through shared
/// memory.
struct Buffer {
  /// One tensor of a coalesced call. Each block of the call is the tensors' blocks, end to end. Or
  /// one block, if the buffer `is_by_block`.
  struct Part {
    std::byte* data = nullptr;
    /// The elements in one of the tensor's blocks, and where they start in the call's block.
    std::uint64_t count = 0;
    std::uint64_t start = 0;
    /// As CollectiveCall::keeps_output, for this tensor alone.
    bool keeps_output = false;
  };

  /// For a buffer with parts, this is the smallest range that holds them all.
  std::byte* data = nullptr;
  std::size_t bytes = 0;
  /// Set if the buffer is host memory that the daemon uses in place.
  std::shared_ptr<Allocation> allocation;
  std::vector<Part> parts;
  /// Keeps huddle_alloc memory alive that is staged even though the daemon could map it.
  std::vector<std::shared_ptr<Allocation>> staged_allocations;
  /// Set if the buffer, or any of its parts, is on a GPU.
  std::shared_ptr<const DeviceMemory> device;
  /// Why a buffer on a GPU is staged, if it is.
  shm::Fallback fallback = shm::Fallback::kNone;
  /// `parts` has an entry for each block, even for an empty one.
  bool is_by_block = false;

  /// Checks a caller's pointer. `role` names it in the error, as in "an input".
  static Buffer of(const void* data, std::size_t bytes, const char* role);
  /// Allocates memory that the daemon can use in place.
  static Buffer shared(std::size_t bytes);

  /// Whether the buffer is on a GPU, and the daemon uses it in place.
  bool is_exported() const { return device && fallback == shm::Fallback::kNone; }
  bool staged() const { return bytes != 0 && !allocation && !is_exported(); }
  bool overlaps(const Buffer& other) const {
    return bytes != 0 && other.bytes != 0 && data < other.data + other.bytes &&
           other.data < data + bytes;
  }
  void force_staging() {
    if (allocation) staged_allocations.push_back(std::move(allocation));
    if (is_exported()) fallback = shm::Fallback::kLayout;
  }

  const Part& part_at(std::uint64_t element) const {
    return *std::partition_point(parts.begin(), parts.end(),
                                 [&](const Part& it) { return it.start + it.count <= element; });
  }

  /// The memory of a block's elements from `begin` on, up to `end` or as far as they are
  /// contiguous.
  std::span<std::byte> span_at(const shm::BufferBlocks& blocks, std::uint32_t block,
                               std::size_t width, std::uint64_t begin, std::uint64_t end) const {
    if (parts.empty()) return {data + (blocks.start(block) + begin) * width, (end - begin) * width};
    if (is_by_block) return {parts[block].data + begin * width, (end - begin) * width};
    const Part& part = part_at(begin);
    return {part.data + ((block - blocks.first()) * part.count + begin - part.start) * width,
            (std::min(end, part.start + part.count) - begin) * width};
  }

  /// Calls `visit(memory, offset)` for each contiguous span of a block's elements from `begin` to
  /// before `end`. `offset` is in bytes from `begin`. It skips the parts that keep their output.
  void for_each_span(const shm::BufferBlocks& blocks, std::uint32_t block, std::size_t width,
                     std::uint64_t begin, std::uint64_t end, const auto& visit) const {
    if (!parts.empty()) return for_each_span_of_parts(blocks, block, width, begin, end, visit);
    if (begin >= end) return;
    visit({data + (blocks.start(block) + begin) * width, (end - begin) * width}, std::size_t{0});
  }
  [[gnu::noinline]] void for_each_span_of_parts(const shm::BufferBlocks& blocks,
                                                std::uint32_t block, std::size_t width,
                                                std::uint64_t begin, std::uint64_t end,
                                                const auto& visit) const {
    for (std::uint64_t at = begin; at < end;) {
      const std::span<std::byte> memory = span_at(blocks, block, width, at, end);
      if (is_by_block || !part_at(at).keeps_output) visit(memory, (at - begin) * width);
      at += memory.size() / width;
    }
  }

  /// The same for all blocks' elements in one slice. Here `offset` is the position in the staging
  /// slot.
  void for_each_in_slice(const shm::BufferBlocks& blocks, std::uint32_t first_subslot,
                         std::size_t width, const shm::Slicing& slicing, std::uint32_t slice,
                         const auto& visit) const {
    const std::uint64_t begin = slicing.begin(slice);
    for (std::uint32_t block = blocks.first(); block < blocks.end(); ++block) {
      const std::size_t subslot = (first_subslot + block) * slicing.step() * width;
      for_each_span(blocks, block, width, begin,
                    begin + slicing.part_of(blocks.count(block), slice),
                    [&](std::span<std::byte> memory, std::size_t offset) {
                      visit(memory, subslot + offset);
                    });
    }
  }
};

inline Buffer Buffer::of(const void* data, std::size_t bytes, const char* role) {
  if (bytes == 0) return {};
  if (data == nullptr) {
    throw StatusError(HUDDLE_ERROR_ARGUMENT, concat("NULL as ", role, " of ", bytes, " bytes"));
  }
  Buffer buffer{static_cast<std::byte*>(const_cast<void*>(data)), bytes,
                find_allocation(data, bytes, role)};
  if (!buffer.allocation) buffer.device = find_device_memory(data, bytes, role);
  if (buffer.device && buffer.device->export_id == 0) buffer.fallback = shm::Fallback::kNoHandle;
  return buffer;
}

inline Buffer Buffer::shared(std::size_t bytes) {
  if (bytes == 0) return {};
  std::shared_ptr<Allocation> allocation = reserve(bytes);
  std::byte* memory = allocation->segment->data() + allocation->offset;
  return {memory, bytes, std::move(allocation)};
}

}  // namespace huddle::client
