#include "python/pytorch/cuda_allocator.h"

#if __has_include(<cuda_runtime_api.h>) && __has_include(<c10/cuda/impl/cuda_cmake_macros.h>)

#include <c10/cuda/CUDACachingAllocator.h>
#include <huddle/huddle.h>

#include <mutex>

void huddle::pytorch::follow_cuda_allocator() {
  using c10::CachingDeviceAllocator::TraceEntry;
  static std::once_flag once;
  std::call_once(once, [] {
    // This makes only virtual calls. If the module linked c10_cuda, it could not be loaded without
    // CUDA.
    auto* allocator =
        static_cast<c10::cuda::CUDACachingAllocator::CUDAAllocator*>(c10::GetAllocator(c10::kCUDA));
    // The memory of the other allocator, cudaMallocAsync, is never opened by a daemon.
    if (allocator->name() != "native") return;
    allocator->attachAllocatorTraceTracker([](const TraceEntry& entry) {
      if (entry.action_ != TraceEntry::SEGMENT_FREE) return;
      // NOLINTNEXTLINE(performance-no-int-to-ptr): the trace keeps addresses as numbers.
      huddle_device_forget(reinterpret_cast<const void*>(entry.addr_));
    });
  });
}

#else

// Without CUDA's headers, the backend relies on the library to notice memory that was freed.
void huddle::pytorch::follow_cuda_allocator() {}

#endif
