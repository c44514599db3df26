// Compiles the real kernel's source for the CPU.
#include <cstddef>

#define __device__
#define __global__
#define __grid_constant__

namespace {

struct Index {
  unsigned x;
};
thread_local Index gridDim, blockDim, blockIdx, threadIdx;

}  // namespace

#include "kernels/device_fold.cu"

namespace huddle::cuda_double {

void run_fold(const void* parameter, unsigned blocks, unsigned threads) {
  gridDim.x = blocks;
  blockDim.x = threads;
  // The threads run backwards, to expose any reliance on an order that a GPU does not promise.
  for (blockIdx.x = blocks; blockIdx.x-- > 0;) {
    for (threadIdx.x = threads; threadIdx.x-- > 0;) {
      kernels::huddle_fold(*static_cast<const kernels::DeviceFold*>(parameter));
    }
  }
}

}  // namespace huddle::cuda_double
