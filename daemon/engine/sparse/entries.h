// Lists of a sparse tensor's entries, and how they are merged. An entry is a key and a row of
// values.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "base/descriptor.h"
#include "daemon/sharing/region.h"
#include "kernels/fold.h"

namespace huddle::daemon {

/// A view of a list of entries, which keeps their memory alive. Neither pointer needs to be
/// aligned.
struct EntriesView {
  std::uint64_t count = 0;
  /// Each key is the entry's 64-bit position, in row-major order of the sparse dimensions.
  const std::byte* keys = nullptr;
  const std::byte* rows = nullptr;
  std::shared_ptr<const void> keys_owner;
  std::shared_ptr<const void> rows_owner;
};

/// Owns a list of entries. One buffer holds all the keys, followed by all the rows.
class Entries {
 public:
  Entries() = default;
  /// Finished elements go in a shared segment that can be handed to the ranks, and partials go on
  /// the heap. Throws if the size exceeds shm::kMaxBufferBytes.
  Entries(std::uint64_t count, std::uint64_t row_bytes, kernels::Contents contents);

  std::uint64_t count() const { return count_; }
  std::span<std::byte> bytes() const { return bytes_; }
  Region region() const { return {bytes_, owner_}; }
  std::byte* rows() const { return bytes_.data() + count_ * sizeof(std::uint64_t); }
  EntriesView view() const { return {count_, bytes_.data(), rows(), owner_, owner_}; }
  Descriptor take_segment() { return std::move(segment_); }

 private:
  std::uint64_t count_ = 0;
  std::span<std::byte> bytes_;
  std::shared_ptr<const void> owner_;
  Descriptor segment_;
};

/// A merge of several lists of entries into one.
struct Merge {
  kernels::Reduction reduction;
  /// The number of elements in a row.
  std::uint64_t row = 1;
  kernels::Contents from = kernels::Contents::kElements;
  kernels::Contents to = kernels::Contents::kElements;
  /// Each part may be unsorted, and may repeat keys.
  std::vector<EntriesView> parts;

  std::uint64_t row_bytes(kernels::Contents contents) const;
  /// Returns entries with sorted, distinct keys. Rows with the same key are reduced in the order of
  /// the parts, and within a part in the order given.
  Entries run() const;
};

}  // namespace huddle::daemon
