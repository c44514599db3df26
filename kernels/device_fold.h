// The fold as a CUDA kernel: what the helper passes to it, and where its code is.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/variant.h"

namespace huddle::kernels {

/// Of sources, and of destinations. All of a kernel's parameters must fit in 4 KiB.
inline constexpr std::size_t kMaxDeviceBuffers = 64;
inline constexpr const char* kDeviceFoldName = "huddle_fold";

/// The kernel's one parameter. Pack buffer is aligned to its element.
struct DeviceFold {
  /// Its arrays are those below, whatever its pointers say. Only whether `scales` is null counts.
  KernelArgs args;
  const std::byte* sources[kMaxDeviceBuffers];
  std::byte* destinations[kMaxDeviceBuffers];
  double scales[kMaxDeviceBuffers];
};

/// The fat binary that nvcc made of device_fold.cu, or null in a build without nvcc.
const void* device_fold_image();

}  // namespace huddle::kernels
