#pragma once

#include <span>

#include "kernels/copy.h"

namespace huddle::client {

/// Copies from shared memory to part of an output of `output_bytes`. A large output would not stay
/// in a cache anyway, and streaming stores write it faster.
inline void write_output(std::span<std::byte> to, const std::byte* from, std::size_t output_bytes) {
  constexpr std::size_t kMinBytesPastCache = 8 << 20;
  if (output_bytes >= kMinBytesPastCache)
    return kernels::copy_past_cache(to.data(), from, to.size());
  kernels::copy(to.data(), from, to.size());
}

}  // namespace huddle::client
