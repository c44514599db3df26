#pragma once

#include <array>
#include <vector>

#include "daemon/algorithms/bounce.h"
#include "gpu/device.h"
#include "kernels/device_fold.h"

namespace huddle::daemon::cuda {

/// One GPU, as a helper uses it.
class HelperDevice {
 public:
  /// Each has a stream of its own, since a GPU can do all three at once.
  enum class StreamKind { kToHost, kFromHost, kOnDevice };

  HelperDevice(const gpu::Driver& driver, gpu::Ordinal ordinal);

  const gpu::Device device;
  const MemoryLocation& location() const { return location_; }
  bool reaches(const HelperDevice& other) const {
    return (location_ + other.location_).is_connected();
  }
  /// For memory that is opened from now on.
  void remove_peer(const HelperDevice& other) { location_.peers &= ~other.location_.gpus; }

  void copy(StreamKind kind, gpu::Address to, gpu::Address from, std::size_t bytes);
  /// In the track kOnDevice.
  void fold(kernels::DeviceFold& fold);

  /// An event that follows all that is in the track. Give it back for use again.
  gpu::Owned<gpu::Event> record_event(StreamKind kind);
  void recycle(gpu::Owned<gpu::Event> event) { spare_events_.push_back(std::move(event)); }
  /// Waits for all tracks. Throws if the context has met an error, which lasts as long as the
  /// process.
  void finish();

 private:
  gpu::Stream stream(StreamKind kind) const {
    return streams_[static_cast<std::size_t>(kind)].get();
  }
  void load_kernel();

  MemoryLocation location_;
  std::array<gpu::Owned<gpu::Stream>, 3> streams_;
  std::vector<gpu::Owned<gpu::Event>> spare_events_;
  gpu::Owned<gpu::Module> module_;
  gpu::Kernel kernel_ = nullptr;
};

}  // namespace huddle::daemon::cuda
