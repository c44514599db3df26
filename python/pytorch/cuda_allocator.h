#pragma once

namespace huddle::pytorch {

/// Arranges for daemons to close each segment of PyTorch's CUDA allocator before it is freed. When
/// a GPU is full, the allocator frees its cache and retries at once, which is too soon for the
/// library to have noticed by itself. CUDA must have been initialised.
void follow_cuda_allocator();

}  // namespace huddle::pytorch
