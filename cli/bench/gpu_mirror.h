#pragma once

#include <cstddef>
#include <span>

#include "gpu/device.h"

namespace huddle::cli {

/// The GPU that a rank uses: the ranks of a launch take the visible ones in turn.
class RankGpu {
 public:
  /// Throws a UsageError if there is none.
  explicit RankGpu(int rank);

  const gpu::Device device;
  const gpu::Owned<gpu::Stream> stream;
};

/// GPU memory that a call uses in place of a host buffer, where inputs are written and results
/// checked.
class GpuMirror {
 public:
  GpuMirror(const RankGpu& gpu, std::span<std::byte> host);

  /// Not for the host to touch.
  std::span<std::byte> on_gpu() const { return {memory_.get(), host_.size()}; }
  /// Both return when the copy has ended.
  void upload() const { copy(memory_.get(), host_.data()); }
  void download() const { copy(host_.data(), memory_.get()); }

 private:
  void copy(const std::byte* to, const std::byte* from) const;

  const RankGpu& gpu_;
  const std::span<std::byte> host_;
  gpu::Owned<std::byte*> memory_;
};

}  // namespace huddle::cli
