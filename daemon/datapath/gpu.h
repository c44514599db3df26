// The interface through which the collective and p2p engines use GPUs. daemon/cuda/ implements it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "daemon/algorithms/bounce.h"
#include "daemon/sharing/region.h"
#include "kernels/fold.h"

namespace huddle::daemon {

/// A rank's GPU allocation, a rank's CUDA event, or pinned host memory. CUDA helpers
/// keep it open until the last reference to this object is dropped.
struct GpuObject {
  /// The number by which helpers know it.
  std::uint64_t id = 0;
  /// The size of the memory, or 0 for an event.
  std::uint64_t bytes = 0;
  MemoryLocation location;
  /// For pinned memory, its address in the daemon.
  std::byte* host = nullptr;
};

/// An address within a GpuObject. It keeps the object open.
struct GpuPointer {
  std::shared_ptr<const GpuObject> memory;
  std::uint64_t offset = 0;

  explicit operator bool() const { return memory != nullptr; }
  GpuPointer operator+(std::uint64_t bytes) const { return {memory, offset + bytes}; }
};

/// Where a rank's buffer lies: in shared memory that the daemon maps (`host`), or on a GPU (`gpu`).
/// If neither is set, the buffer is in the rank's private memory, and the rank stages it.
struct RankMemory {
  std::byte* host = nullptr;
  /// The buffer at `host`. It stays mapped, whatever the rank does meanwhile.
  Region region;
  GpuPointer gpu;

  bool is_staged() const { return host == nullptr && !gpu; }
};

/// A copy or a reduction for a helper to run. Its buffers are in pinned memory, or on GPUs whose
/// location is connected. At least one is on a GPU.
struct GpuStep {
  struct Fold {
    kernels::Reduction reduction;
    kernels::Contents from{};
    kernels::Contents to{};
    std::vector<double> scales;

    void fields(auto& codec) {
      codec(reduction.dtype, reduction.op, reduction.ranks, reduction.wide_partials, from, to,
            scales);
    }
  };

  std::vector<GpuPointer> sources;
  std::vector<GpuPointer> destinations;
  /// Counts elements for a fold, and bytes for a copy.
  std::uint64_t count = 0;
  std::optional<Fold> fold;
};

/// Becomes true when some GPU work has succeeded. The work cannot be cancelled: dropping the future
/// only says that nobody waits for it.
using GpuFuture = std::shared_ptr<const bool>;

/// One group's access to its ranks' GPUs. Nothing here blocks. If any work fails, the group fails.
class Gpu {
 public:
  virtual GpuFuture run(const GpuStep& step) = 0;
  /// The future becomes true when the rank's stream has reached the event.
  virtual GpuFuture await(std::shared_ptr<const GpuObject> event) = 0;
  /// Returns host memory that both the daemon and the GPUs can use. It is reused once the pointer
  /// has been dropped. Throws if the user's quota is exceeded.
  virtual GpuPointer pin(std::size_t bytes) = 0;

 protected:
  ~Gpu() = default;
};

}  // namespace huddle::daemon
