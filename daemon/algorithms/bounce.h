// Fits any plan to buffers that lie on GPUs, so that no algorithm knows of them.
#pragma once

#include <cstdint>
#include <vector>

#include "daemon/algorithms/plan.h"

namespace huddle::daemon {

/// Where some memory lies. Sets of GPUs have a bit for each.
struct MemoryLocation {
  /// Empty for host memory.
  std::uint64_t gpus = 0;
  /// The GPUs that can reach all of it, and that it can reach.
  std::uint64_t peers = UINT64_MAX;
  /// Whether the kernel can fold it.
  bool folds = true;

  bool is_on_gpu() const { return gpus != 0; }
  /// Whether any of its GPUs can work on all of it.
  bool is_connected() const { return (gpus & ~peers) == 0; }
  MemoryLocation operator+(const MemoryLocation& other) const {
    return {gpus | other.gpus, peers & other.peers, folds && other.folds};
  }
  bool operator==(const MemoryLocation&) const = default;
};

struct RankLocations {
  MemoryLocation in;
  MemoryLocation out;

  bool operator==(const RankLocations&) const = default;
};

/// The same plan, with GPU memory copied through the bounce buffer wherever it could not be used as
/// it is. Afterwards no transfer touches GPU memory. A local step that does touches only that and
/// the daemon's own buffers, its GPUs are connected, and a fold has up to `max_buffers` a side.
///
/// A round that needs it gains one before it, which fetches, and one after it, which stores.
Plan bounce_through_host(const Plan& plan, const std::vector<RankLocations>& locations,
                         std::size_t max_buffers);

}  // namespace huddle::daemon
