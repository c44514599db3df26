// huddle_alloc's memory. Allocations share segments, whose sizes grow with the heap, so a process
// needs few descriptors however many buffers it has.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "libclient/memory/fork_copy.h"
#include "libclient/process/forks.h"
#include "shm/memory/segment.h"

namespace huddle::client {

class Connection;

/// Guarded by fork_mutex(), apart from what never changes.
class Segment {
 public:
  /// With fork_mutex() held. It is destroyed without.
  Segment(std::uint64_t id, std::size_t bytes);
  Segment(const Segment&) = delete;
  ~Segment();

  std::uint64_t id() const { return id_; }
  int fd() const { return memfd_.get(); }
  std::byte* data() const { return mapping_.data(); }
  std::size_t size() const { return mapping_.size(); }
  /// In a forked child the segment is ordinary private memory where the fork copied it, and faults
  /// elsewhere.
  bool inherited() const { return !memfd_; }
  ForkCopy& fork_copy() { return fork_copy_; }

  /// Has `connection` tell its daemon when the segment goes. Takes fork_mutex().
  void drop_from(const std::shared_ptr<Connection>& connection);

  std::optional<std::size_t> allocate_range(std::size_t bytes, std::size_t alignment);
  /// Whole pages go back to the system.
  void free_range(std::size_t offset, std::size_t bytes);

  /// In a forked child, replaces the memory that is shared with the parent by the fork's copy.
  void inherit();

 private:
  const std::uint64_t id_;
  Descriptor memfd_;
  shm::Mapping mapping_;
  ForkCopy fork_copy_;
  std::map<std::size_t, std::size_t> free_;  // Offset to length.
  std::vector<std::weak_ptr<Connection>> connections_;
};

/// Owned by the heap until huddle_free, and by each call that uses it until that call ends.
struct Allocation {
  Allocation(std::shared_ptr<Segment> its_segment, std::size_t its_offset, std::size_t its_bytes)
      : segment(std::move(its_segment)), offset(its_offset), bytes(its_bytes) {}
  Allocation(const Allocation&) = delete;
  ~Allocation();

  const std::shared_ptr<Segment> segment;
  const std::size_t offset;
  const std::size_t bytes;
};

/// For the library's own use. It is freed with its last owner, and a forked child must not use it.
std::shared_ptr<Allocation> reserve(std::size_t bytes);

void* allocate(std::size_t bytes);
void deallocate(void* memory);

/// The allocation that holds a buffer, or null for memory that a daemon cannot map. Throws if the
/// buffer overruns its allocation, or lies in memory that was freed or that a fork did not copy.
/// `role` names it in that error.
std::shared_ptr<Allocation> find_allocation(const void* buffer, std::size_t bytes,
                                            const char* role);

/// Keeps an allocation from ever being reused, because a daemon may yet write to it.
void quarantine(std::shared_ptr<Allocation> allocation);

}  // namespace huddle::client
