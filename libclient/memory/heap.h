// The heap behind huddle_alloc. Allocations share segments, whose sizes grow with the heap, so a
// process needs few descriptors however many buffers it has. Any thread may call these functions.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "libclient/connection/connection.h"
#include "libclient/memory/fork_copy.h"
#include "libclient/memory/free_ranges.h"
#include "libclient/process/forks.h"
#include "shm/memory/segment.h"

namespace huddle::client {

/// One memfd of the heap. The heap's mutex guards all of it that can change.
class Segment {
 public:
  /// The heap's mutex must be held to construct a segment, and must not be held to destroy one.
  Segment(std::uint64_t id, std::size_t bytes);
  Segment(const Segment&) = delete;
  ~Segment();

  std::uint64_t id() const { return id_; }
  int fd() const { return memfd_.get(); }
  std::byte* data() const { return mapping_.data(); }
  std::size_t size() const { return mapping_.size(); }
  /// Whether this process is a forked child of the one that made the segment. If so, the segment is
  /// ordinary private memory where the fork copied it, and faults elsewhere.
  bool inherited() const { return !memfd_; }
  ForkCopy& fork_copy() { return fork_copy_; }

  /// Makes sure that the connection's daemon has the segment, and is told when it is destroyed.
  /// It takes the heap's mutex.
  void share_with(const std::shared_ptr<Connection>& connection);

  /// Returns the offset of a free range that is large enough, if there is one.
  std::optional<std::size_t> allocate_range(std::size_t bytes, std::size_t alignment);
  /// Marks a range as free, and returns the whole pages that have become unused as a result.
  SegmentRange free_range(std::size_t offset, std::size_t bytes);
  /// Gives whole pages back to the system. It needs no lock if nobody else can allocate them.
  void release_pages(SegmentRange pages) const;

  /// In a forked child, replaces the memory that is shared with the parent by the fork's copy.
  void inherit();

 private:
  const std::uint64_t id_;
  Descriptor memfd_;
  shm::Mapping mapping_;
  ForkCopy fork_copy_;
  FreeRanges free_;
  std::vector<std::weak_ptr<Connection>> connections_;
};

/// A range of a segment. The heap owns it until huddle_free, and each call that uses it owns it
/// until that call ends.
struct Allocation {
  Allocation(std::shared_ptr<Segment> its_segment, std::size_t its_offset, std::size_t its_bytes)
      : segment(std::move(its_segment)), offset(its_offset), bytes(its_bytes) {}
  Allocation(const Allocation&) = delete;
  ~Allocation();

  const std::shared_ptr<Segment> segment;
  const std::size_t offset;
  const std::size_t bytes;
};

/// Allocates memory for the library's own use. It is freed with its last owner, and a forked child
/// must not use it.
std::shared_ptr<Allocation> reserve(std::size_t bytes);

/// These two implement huddle_alloc and huddle_free.
void* allocate(std::size_t bytes);
void deallocate(void* memory);
/// Counts the calls of those two.
inline std::atomic<std::uint64_t> heap_changes = 0;
/// Counts the times that pages have been given back to the system. It rises before their addresses
/// can be allocated again.
inline std::atomic<std::uint64_t> heap_releases = 0;

/// The allocation that holds a buffer, or null for memory that a daemon cannot map. Throws if the
/// buffer overruns its allocation, or lies in memory that was freed or that a fork did not copy.
/// `role` names it in that error.
std::shared_ptr<Allocation> find_allocation(const void* buffer, std::size_t bytes,
                                            const char* role);

/// Keeps an allocation from ever being reused, because a daemon may yet write to it.
void quarantine(std::shared_ptr<Allocation> allocation);

}  // namespace huddle::client
