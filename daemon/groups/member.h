#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "shm/messages.h"
#include "shm/segment.h"

namespace huddle::daemon {

/// One of this node's ranks, as its group sees it. Neither function calls back into the group.
class Member {
 public:
  virtual void reply(const shm::Reply& message, std::span<const int> descriptors) = 0;
  /// Throws if the rank has shared no such segment, or if it could not be mapped.
  virtual std::shared_ptr<const shm::Mapping> segment(std::uint64_t id) = 0;

 protected:
  ~Member() = default;
};

struct Occupant {
  shm::Rank rank{};
  /// Null before the rank attaches, and after it has gone.
  Member* member = nullptr;
};

}  // namespace huddle::daemon
