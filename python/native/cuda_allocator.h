#pragma once

namespace huddle::pytorch {

/// From now on, daemons close a segment of PyTorch's CUDA allocator before it is freed. When a GPU
/// is full, the allocator frees what it has cached and tries again at once, which is sooner than
/// the library would notice. CUDA must have been initialised.
void follow_cuda_allocator();

}  // namespace huddle::pytorch
