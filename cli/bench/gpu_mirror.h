#pragma once

#include <cstddef>
#include <span>

#include "gpu/device.h"

namespace huddle::cli {

/// The GPU that a rank uses. Ranks are assigned to the visible GPUs round-robin.
class RankGpu {
 public:
  /// Throws a UsageError if there is none.
  explicit RankGpu(int rank);

  const gpu::Device device;
  const gpu::Owned<gpu::Stream> stream;
};

/// A GPU copy of a host buffer. The call uses the copy, while inputs are written and results are
/// checked in the host buffer.
class GpuMirror {
 public:
  GpuMirror(const RankGpu& gpu, std::span<std::byte> host);

  /// A device address, which the host must not dereference.
  std::span<std::byte> on_gpu() const { return {memory_.get(), host_.size()}; }
  /// Both block until the copy is complete.
  void upload() const { copy(memory_.get(), host_.data()); }
  void download() const { copy(host_.data(), memory_.get()); }

 private:
  void copy(const std::byte* to, const std::byte* from) const;

  const RankGpu& gpu_;
  const std::span<std::byte> host_;
  gpu::Owned<std::byte*> memory_;
};

}  // namespace huddle::cli
