#pragma once

#include "daemon/algorithms/plan.h"
#include "daemon/call/node_call.h"
#include "daemon/sharing/scratch.h"

namespace huddle::daemon {

/// How one call is cut into slices, and how the spans of its plans map to bytes.
struct CallLayout {
  shm::Slicing slicing;
  std::size_t slot_bytes = 0;
  kernels::Reduction reduction;
  std::size_t element_bytes = 1;
  /// The size of one value in scratch. In a reduction, that is a partial.
  std::size_t scratch_bytes = 1;
  /// See Send.
  bool is_bulk = false;
  /// Indexed by local rank. It is empty unless some buffer is on a GPU.
  std::vector<RankLocations> locations;
};

/// Where the spans of one slice's plan lie. It owns those that are the daemon's.
class SliceMemory {
 public:
  SliceMemory() = default;
  /// `call` and `layout` must outlive it.
  SliceMemory(const Plan& plan, const NodeCall& call, const CallLayout& layout, std::uint32_t slice,
              ScratchPool& pool);

  /// The size of one of the span's values.
  std::size_t width(const Span& span) const;
  /// The rank's buffer that holds the span. It is null if the span lies in a staging slot, in
  /// scratch or in the bounce buffer.
  const RankMemory* buffer_of(const Span& span) const;
  bool is_in_gpu_memory(const Span& span) const;
  std::span<std::byte> locate(const Span& span) const;
  GpuPointer locate_for_gpu(const Span& span) const;
  Payload payload_of(const Span& span) const { return {locate(span), region_of(span)}; }
  Region region_of(const Span& span) const;

 private:
  /// The span's offset in bytes from the start of what holds it: the rank's buffer, the rank's
  /// staging slots, or the daemon's memory.
  std::uint64_t offset_of(const Span& span) const;

  const NodeCall* call_ = nullptr;
  const CallLayout* layout_ = nullptr;
  std::uint32_t slice_ = 0;
  std::uint64_t scratch_count_ = 0;
  /// The daemon's memory for this slice: scratch, followed by the bounce buffer. A call with GPU
  /// buffers uses `pinned_`, and any other call uses `scratch_`.
  ScratchPool::Lease scratch_;
  GpuPointer pinned_;
};

}  // namespace huddle::daemon
