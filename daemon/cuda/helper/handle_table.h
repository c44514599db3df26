#pragma once

#include <map>
#include <optional>
#include <string>
#include <unordered_map>

#include "daemon/cuda/helper/device.h"
#include "daemon/cuda/protocol.h"
#include "shm/memory/segment.h"

namespace huddle::daemon::cuda {

/// What a helper has open: GPUs, and the daemon's objects on them. Functions throw on failure.
class HandleTable {
 public:
  /// Returns the GPU that it lies on.
  HelperDevice& open(const Open& request);
  void pin(std::uint64_t id, const Descriptor& segment);
  void close(std::uint64_t id) { objects_.erase(id); }

  /// Null for pinned memory.
  HelperDevice* home_of(std::uint64_t id) { return find(id).home; }
  /// The address of a place, for work on one GPU. Host memory is pinned at its first use.
  gpu::Address address(const Run::Pointer& place, HelperDevice& user, bool for_kernel);
  bool has_happened(std::uint64_t event);
  /// As HelperDevice's, on each.
  void finish();

 private:
  struct Object {
    HelperDevice* home = nullptr;
    shm::Export what;
    /// A handle must be opened under each GPU that is to reach the memory.
    std::map<HelperDevice*, gpu::Owned<std::byte*>> views;
    gpu::Owned<gpu::Event> event;
    std::optional<shm::Mapping> mapping;
    gpu::Owned<std::byte*> pinned;
  };

  HelperDevice& device_of(const gpu::Uuid& uuid);
  void open_for_peer(Object& object, HelperDevice& peer);
  Object& find(std::uint64_t id);
  static gpu::Address view(Object& object, HelperDevice& user);

  std::map<gpu::Uuid, HelperDevice> devices_;
  std::unordered_map<std::uint64_t, Object> objects_;
};

}  // namespace huddle::daemon::cuda
