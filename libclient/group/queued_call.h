#pragma once

#include <optional>

#include "libclient/call/call.h"
#include "libclient/lane/schedule.h"

namespace huddle::client {

/// An entry of a CollectiveQueue or of a CallCache: a call, and the state of its execution. It
/// extends the call so that the two take one allocation. The group's mutex guards it.
struct QueuedCall final : CollectiveCall {
  /// Set once this rank has volunteered to do the call in the lane, and reset if the call turns out
  /// to be the daemon's.
  std::optional<LaneSchedule> schedule;
  /// When its lane header was published, if the fast path did that before the call was queued.
  std::optional<Time> early_header;
  /// It has no slices unless a buffer is staged.
  shm::Slicing slicing;
  std::uint64_t first_slot = 0;
  /// How many slices have been copied into the staging slots, and out of them.
  std::uint32_t filled = 0;
  std::uint32_t drained = 0;

  /// Makes a call that has ended in the lane ready to run again, on new buffers. It
  /// does not keep the old ones from being freed.
  void rewind() {
    in = {.bytes = shape.in.total() * shape.width};
    out = {.bytes = shape.out.total() * shape.width};
    done = false;
    deadline = kNever;
    early_header.reset();
    slicing = {};
    first_slot = filled = drained = 0;
  }
};

}  // namespace huddle::client
