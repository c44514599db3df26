// A forked child's own copy of huddle_alloc memory. The kernel copies private memory on demand, but
// it would leave this memory shared, and the child would see its parent write and free it. So the
// parent copies it just before the fork, and the child moves the copy to the original's address.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace huddle::client {

/// A range of byte offsets in a segment.
struct SegmentRange {
  std::size_t begin = 0;
  std::size_t end = 0;

  std::size_t bytes() const { return end - begin; }
};

/// What one fork has copied of one segment.
class ForkCopy {
 public:
  ForkCopy() = default;
  ForkCopy(const ForkCopy&) = delete;
  ~ForkCopy() { discard(); }

  /// Adds the pages of `range`, which lies after all that were added before. Those in `filled` are
  /// read from the segment's descriptor, and the others are zeros. Adds nothing if that fails.
  void add(int fd, SegmentRange range, std::span<const SegmentRange> filled);
  /// Frees the copy. The parent calls this after the fork.
  void discard();
  /// Puts the copy in the segment's place, and makes the rest of the segment fault. The child calls
  /// this before fork() returns, so it makes only system calls.
  void move_over(std::span<std::byte> segment);
  /// Whether the allocation at `offset` was copied, and so can be used after `move_over`.
  bool holds(std::size_t offset) const;

 private:
  struct Part {
    SegmentRange range;
    /// The private mapping that this owns, until it has been moved.
    void* memory = nullptr;
  };

  /// Sorted by offset.
  std::vector<Part> parts_;
};

/// A segment to copy, and the program's allocations in it.
struct ForkSource {
  int fd = -1;
  ForkCopy* copy = nullptr;
  /// Sorted by offset.
  std::vector<SegmentRange> allocations;
};

/// Copies whole allocations, smallest first, up to `limit` bytes in all. Pages that nobody has
/// touched are neither counted nor copied.
void copy_for_fork(std::span<const ForkSource> sources, std::uint64_t limit);

}  // namespace huddle::client
