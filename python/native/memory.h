#pragma once

#include <ATen/core/Tensor.h>

namespace huddle::pytorch {

/// A CPU tensor in memory that the daemon uses in place. Its storage can be resized.
at::Tensor shared_empty(at::IntArrayRef sizes, at::ScalarType dtype);

/// Keeps all that is allocated now from being reused, because a daemon may yet write to some of it.
void quarantine_shared_memory();

}  // namespace huddle::pytorch
