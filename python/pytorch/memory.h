#pragma once

#include <ATen/core/Tensor.h>

namespace huddle::pytorch {

/// Makes a CPU tensor in shared memory, which the daemon uses in place. Its storage can be resized.
at::Tensor shared_empty(at::IntArrayRef sizes, at::ScalarType dtype);

/// Prevents the reuse of every block that is allocated now, because a daemon may still write to one
/// of them.
void quarantine_shared_memory();

}  // namespace huddle::pytorch
