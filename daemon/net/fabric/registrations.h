#pragma once

#include <rdma/fi_domain.h>

#include <map>

#include "daemon/net/fabric/library.h"
#include "daemon/runtime/event_loop.h"
#include "daemon/sharing/region.h"

namespace huddle::daemon {

/// The memory that has been registered with one device. Registering locks pages and is slow, so a
/// region is registered in pieces as they are first used, and those are kept for later calls.
class Registrations {
 public:
  /// The memory stays registered for as long as a copy of this exists.
  using Handle = std::shared_ptr<fid_mr>;

  /// `budget` limits the bytes that stay registered while they are not in use.
  Registrations(EventLoop& loop, fid_domain& domain, std::size_t budget);

  /// The payload may be as large as a frame. Throws if it cannot be registered.
  Handle find(const Payload& payload);
  /// Registers memory that the caller keeps mapped, outside the cache.
  Handle make(std::span<std::byte> bytes);

 private:
  struct Entry {
    std::size_t size = 0;
    std::weak_ptr<const void> owner;
    std::uint64_t generation = 0;
    Handle handle;
    Time last_used;
  };

  void drop_if(const auto& is_unwanted);
  /// Drops the older half of those that are not in use.
  void make_room();
  void sweep();

  fid_domain& domain_;
  const std::size_t budget_;
  /// By the piece's first byte.
  std::map<std::byte*, Entry> entries_;
  std::size_t bytes_ = 0;
  std::uint64_t last_key_ = 0;
  Timer next_sweep_;
};

}  // namespace huddle::daemon
