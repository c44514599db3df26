// A staging window is a ring of kWindow slots, through which data of any length passes in bounded
// memory. The items that pass through it are numbered from 0: the slices of collectives, the chunks
// of the lane, or the fragments of one send or receive. One side fills a slot and the other drains
// it, each in order.
//
// Only the rules are here. Each user keeps its counts of filled and drained items wherever its two
// sides can exchange them, which is in shared memory or in messages.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "shm/collective/slicing.h"
#include "shm/memory/p2p_queue.h"

namespace huddle::shm {

/// The slot that an item uses.
constexpr std::size_t slot_of(std::uint64_t item) { return item % kWindow; }

/// How many items must have been drained before this one may be filled.
constexpr std::uint64_t drained_before(std::uint64_t item) {
  return item < kWindow ? 0 : item + 1 - kWindow;
}

/// The window of one send or receive, as seen by whoever copies between it and the caller's buffer.
/// That is the rank for a private buffer, and the daemon's GpuStager for a buffer on a GPU. The
/// copier fills the window of a send, and drains that of a receive. The daemon's p2p engine is the
/// other side, and is said to move the fragments.
class FragmentWindow {
 public:
  static constexpr std::size_t kBytes = kWindow * kFragmentBytes;

  /// Where a fragment lies in the caller's buffer and in the window.
  struct Fragment {
    std::size_t buffer_offset;
    std::size_t window_offset;
    std::size_t bytes;
  };

  FragmentWindow(std::size_t buffer_bytes, bool is_send)
      : buffer_bytes_(buffer_bytes), is_send_(is_send) {}

  std::uint32_t fragments() const {
    return static_cast<std::uint32_t>((buffer_bytes_ + kFragmentBytes - 1) / kFragmentBytes);
  }
  Fragment fragment(std::uint32_t number) const {
    const std::size_t offset = number * kFragmentBytes;
    return {offset, slot_of(number) * kFragmentBytes,
            std::min(kFragmentBytes, buffer_bytes_ - offset)};
  }

  /// The fragments below the result may be copied, once the engine has moved `moved` of them.
  std::uint32_t copy_limit(std::uint32_t moved) const { return limit(moved, /*fills=*/is_send_); }
  /// The fragments below the result may be moved, once `copied` of them have been copied.
  std::uint32_t move_limit(std::uint32_t copied) const {
    return limit(copied, /*fills=*/!is_send_);
  }

 private:
  /// The side that fills may be a whole window ahead of the other. The side that drains may only
  /// catch up.
  std::uint32_t limit(std::uint32_t done_by_other, bool fills) const {
    return std::min(fragments(), done_by_other + (fills ? kWindow : 0));
  }

  std::size_t buffer_bytes_;
  bool is_send_;
};

}  // namespace huddle::shm
