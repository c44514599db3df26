// The entries of a sparse tensor, and how lists of them are merged.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "base/descriptor.h"
#include "kernels/fold.h"

namespace huddle::daemon {

/// A view that keeps its memory alive. Neither pointer need be aligned.
struct EntriesView {
  std::uint64_t count = 0;
  /// 64-bit positions, in row-major order of the sparse dimensions.
  const std::byte* keys = nullptr;
  const std::byte* rows = nullptr;
  std::shared_ptr<const void> keys_owner;
  std::shared_ptr<const void> rows_owner;
};

/// Keys, then rows, in one buffer.
class Entries {
 public:
  Entries() = default;
  /// Finished elements go in a segment, to be handed to the ranks. Throws if the size is absurd.
  Entries(std::uint64_t count, std::uint64_t row_bytes, kernels::Contents contents);

  std::uint64_t count() const { return count_; }
  std::span<std::byte> bytes() const { return bytes_; }
  std::byte* rows() const { return bytes_.data() + count_ * sizeof(std::uint64_t); }
  EntriesView view() const { return {count_, bytes_.data(), rows(), owner_, owner_}; }
  Descriptor take_segment() { return std::move(segment_); }

 private:
  std::uint64_t count_ = 0;
  std::span<std::byte> bytes_;
  std::shared_ptr<const void> owner_;
  Descriptor segment_;
};

struct Merge {
  kernels::Reduction reduction;
  /// Elements in a row.
  std::uint64_t row = 1;
  kernels::Contents from = kernels::Contents::kElements;
  kernels::Contents to = kernels::Contents::kElements;
  /// In any order each, with any repeats.
  std::vector<EntriesView> parts;

  std::uint64_t row_bytes(kernels::Contents contents) const;
  /// Sorted and distinct. Rows with one key are folded in the order of the parts, and within a part
  /// in the order given.
  Entries run() const;
};

}  // namespace huddle::daemon
