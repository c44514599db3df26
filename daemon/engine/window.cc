#include "daemon/engine/window.h"

#include <algorithm>

namespace huddle::daemon {
namespace {

constexpr std::uint64_t kMaxBytes = 1 << 30;
/// What the daemon itself may hold for a slice, in scratch and in frames that come early.
constexpr std::uint64_t kSlotsPerSlice = 3;

}  // namespace

void Window::measure() {
  const int nodes = group_.placement.nodes();
  if (nodes <= 1) return;
  const std::size_t capacity = matcher_.routes().largest_capacity();
  // A ring has the least under way for each slice: one node's share.
  const std::uint64_t slot = group_.slot_bytes();
  const std::uint64_t wanted = capacity / std::max<std::uint64_t>(slot / nodes, 1) + 2;

  narrow();
  Account& account = matcher_.account();
  // Each rank may stage the slices too.
  const std::uint64_t affordable = std::min(kMaxBytes, account.spare_memory()) /
                                   (slot * (kSlotsPerSlice + group_.own_ranks().size()));
  slices_ = widest_ = static_cast<std::uint32_t>(
      std::clamp<std::uint64_t>(std::min(wanted, affordable), shm::kWindow, shm::kMaxWindow));
  account.extend_reserve((slices_ - shm::kWindow) * slot * kSlotsPerSlice);
}

void Window::narrow() {
  if (std::exchange(slices_, shm::kWindow) != shm::kWindow) matcher_.account().extend_reserve(0);
}

}  // namespace huddle::daemon
