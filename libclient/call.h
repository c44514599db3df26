#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>

#include <huddle/huddle.h>

#include "libclient/heap.h"
#include "shm/clock.h"
#include "shm/error.h"
#include "shm/signature.h"
#include "shm/slicing.h"

namespace huddle::client {

struct Buffer {
  std::byte* data = nullptr;
  std::size_t bytes = 0;
  /// Null for memory that the daemon cannot map.
  std::shared_ptr<Allocation> allocation;

  bool staged() const { return bytes != 0 && !allocation; }
  bool overlaps(const Buffer& other) const {
    return bytes != 0 && other.bytes != 0 && data < other.data + other.bytes &&
           other.data < data + bytes;
  }
};

/// One rank's part in one collective.
struct Call {
  shm::Signature signature;
  Buffer in;
  Buffer out;
  double scale = 1;
  /// 0 for the group's.
  std::int64_t timeout_ms = 0;
  /// Set if the arguments are bad. The call is posted all the same, to fail on every rank.
  std::optional<shm::Error> rejection;

  // The group's mutex guards these.
  std::uint64_t number = 0;
  shm::Time deadline = shm::kNever;
  /// No slices unless a buffer is staged.
  shm::Slicing slicing;
  std::uint64_t first_slot = 0;
  std::uint32_t filled = 0;
  std::uint32_t drained = 0;

  /// `error` is written before this is set, and never after.
  std::atomic<bool> done = false;
  std::optional<shm::Error> error;

  /// Whether the two give another result when they run at once than when they run in turn.
  bool conflicts_with(const Call& other) const {
    return out.overlaps(other.out) || out.overlaps(other.in) || in.overlaps(other.out);
  }
};

// These check the arguments, and throw what the rank "passed", such as "a NULL input".

void describe_allreduce(Call& call, const void* in, void* out, std::size_t count,
                        huddle_dtype dtype, huddle_op op, const huddle_call_options* options);
void describe_barrier(Call& call, const huddle_call_options* options);

}  // namespace huddle::client
