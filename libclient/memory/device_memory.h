// Tells GPU memory from host memory, and keeps track of the allocations that daemons hold open.
// The program frees those without a word to Huddle, so a thread looks for ones that have gone.
#pragma once

#include <memory>

#include "gpu/driver.h"
#include "shm/memory/gpu.h"

namespace huddle::client {

class DeviceExporter;

/// One allocation.
struct DeviceMemory {
  const gpu::Driver& driver;
  gpu::Ordinal ordinal = 0;
  /// Null for memory that belongs to no context, as that of a pool does.
  gpu::Context context = nullptr;
  gpu::Address base = 0;
  /// 0 if it has no IPC handle.
  std::uint64_t export_id = 0;
  shm::Export what;
};

/// Null for host memory. Throws if the buffer overruns its allocation. `role` names it in that
/// error.
std::shared_ptr<const DeviceMemory> find_device_memory(const void* buffer, std::size_t bytes,
                                                       const char* role);

/// Of two buffers of one call, either of which may be null, the one whose context the call is to
/// use. Throws if they are on different GPUs.
std::shared_ptr<const DeviceMemory> on_one_gpu(const std::shared_ptr<const DeviceMemory>& one,
                                               const std::shared_ptr<const DeviceMemory>& other);

/// Returns when no daemon has the allocation open.
void forget_device_memory(const void* memory);

/// Has allocations dropped from the exporter when they are freed.
void register_exporter(const std::shared_ptr<DeviceExporter>& exporter);

/// Gives it its nonce, and returns its id.
std::uint64_t assign_export_id(shm::Export& what);

}  // namespace huddle::client
