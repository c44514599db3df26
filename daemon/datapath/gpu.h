// What the engine and the post office know of GPUs. daemon/cuda/ has the rest.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "daemon/algorithms/bounce.h"
#include "kernels/fold.h"

namespace huddle::daemon {

/// Something that a user's CUDA helper holds until its last owner lets go: a rank's allocation or
/// event, or pinned host memory.
struct GpuObject {
  /// The helper's name for it.
  std::uint64_t id = 0;
  /// 0 for an event.
  std::uint64_t bytes = 0;
  MemoryLocation location;
  /// For pinned memory, the daemon's own view of it.
  std::byte* host = nullptr;
};

struct GpuPointer {
  std::shared_ptr<const GpuObject> memory;
  std::uint64_t offset = 0;

  explicit operator bool() const { return memory != nullptr; }
  GpuPointer operator+(std::uint64_t bytes) const { return {memory, offset + bytes}; }
};

/// Where a rank's buffer lies: in memory that the daemon maps, on a GPU, or with neither, in the
/// rank's own memory, from where it is staged.
struct RankMemory {
  std::byte* host = nullptr;
  /// Keeps that mapped, whatever the rank does meanwhile.
  std::shared_ptr<const void> owner;
  GpuPointer gpu;

  bool is_staged() const { return host == nullptr && !gpu; }
};

/// A plan's local step, on devices that can reach each other and on pinned memory.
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
  /// Elements for a fold, and bytes for a copy.
  std::uint64_t count = 0;
  std::optional<Fold> fold;
};

/// Becomes true when some work has succeeded. Work cannot be called back: dropping its ticket only
/// says that nobody waits for it.
using GpuFuture = std::shared_ptr<const bool>;

/// One group's way to its user's GPUs. Nothing here blocks, and work that fails fails the group.
class Gpu {
 public:
  virtual GpuFuture run(const GpuStep& step) = 0;
  /// Until a rank's stream has reached the event.
  virtual GpuFuture await(std::shared_ptr<const GpuObject> event) = 0;
  /// Lends host memory that both the daemon and the GPUs can use. Throws at the user's quota.
  virtual GpuPointer pin(std::size_t bytes) = 0;

 protected:
  ~Gpu() = default;
};

}  // namespace huddle::daemon
