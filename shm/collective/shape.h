// Where the blocks of a call lie, in a rank's buffers and in its staging slots. The rank and the
// daemon both work this out from the signature, so they agree.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "shm/collective/ids.h"
#include "shm/collective/signature.h"
#include "shm/collective/slicing.h"

namespace huddle::shm {

inline constexpr std::size_t kMaxSparseDims = 64;

/// The length of the list that comes with a call, or the longest possible for a sparse call. A v
/// form lists one count for each rank, and all-to-all lists the input's counts and then the
/// output's. A sparse call lists sparse_dims and then the tensor's sizes.
std::size_t list_size(Collective collective, CountForm form, int ranks);
std::uint64_t digest_of(std::span<const std::uint64_t> list);
/// For one rank's list in an uneven all-to-all: a sum of hashes of (sender, receiver, count), to
/// which its sends add and from which its receives subtract. The ranks' balances add up to 0 if all
/// counts fit together.
std::uint64_t balance_of(Rank rank, std::span<const std::uint64_t> list);

/// The blocks of one buffer, numbered from `first` to before `end`. A block is the part of a buffer
/// that comes from, or goes to, one rank. All sizes are in elements.
class BufferBlocks {
 public:
  BufferBlocks() = default;
  /// `counts`, if not empty, replaces `count`. Throws if they add up to more than `limit`.
  BufferBlocks(std::uint32_t first, std::uint32_t end, std::uint64_t count,
               std::span<const std::uint64_t> counts, std::uint64_t limit);

  std::uint32_t first() const { return first_; }
  std::uint32_t end() const { return end_; }
  std::uint64_t start(std::uint32_t block) const {
    return starts_.empty() ? (block - first_) * longest_ : starts_[block - first_];
  }
  std::uint64_t count(std::uint32_t block) const { return start(block + 1) - start(block); }
  std::uint64_t total() const { return start(end_); }
  std::uint64_t longest() const { return longest_; }

 private:
  std::uint32_t first_ = 0;
  std::uint32_t end_ = 0;
  std::uint64_t longest_ = 0;
  /// Empty if all blocks are of one length.
  std::vector<std::uint64_t> starts_;
};

/// The blocks of one rank's call. A staging slot is cut into equal subslots, one for each block.
/// The input and the output share subslots, as in a call that is in place, except in all-to-all.
struct Shape {
  Shape() = default;
  /// The collective and its root must be valid, and `list` of the right size. Throws if a buffer
  /// would be larger than memory.
  Shape(const Signature& signature, std::span<const std::uint64_t> list, Rank rank, int ranks,
        std::size_t element_bytes);

  /// How many elements of each block fit in a slice of `bytes`.
  std::uint64_t step(std::size_t bytes) const { return bytes / subslots / width; }
  /// Slices this rank's own blocks. In a v form, other ranks may have more slices.
  Slicing slicing(std::size_t slot_bytes) const {
    return {std::max(in.longest(), out.longest()), step(slot_bytes)};
  }

  /// The size of the call, as rules and metrics count it.
  std::uint64_t bytes() const { return all.total() * width; }

  BufferBlocks in;
  BufferBlocks out;
  /// All of the call's blocks, whichever of them this rank has.
  BufferBlocks all;
  /// The bytes of one element.
  std::size_t width = 1;
  std::uint32_t subslots = 1;
  /// Input block b uses subslot b, and output block b uses subslot `first_out_subslot + b`.
  std::uint32_t first_out_subslot = 0;
};

}  // namespace huddle::shm
