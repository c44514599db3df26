#pragma once

#include <cstdint>
#include <memory>

#include "shm/messages.h"
#include "shm/segment.h"

namespace huddle::daemon {

/// One of this node's ranks, as its group sees it. None of these calls back into the group.
class Member {
 public:
  virtual void attached() = 0;
  virtual void joined(const shm::Joined& joined, int board, int doorbell) = 0;
  virtual void refused(const shm::Error& reason) = 0;
  /// Throws if the rank has shared no such segment, or if it could not be mapped.
  virtual std::shared_ptr<const shm::Mapping> segment(std::uint64_t id) = 0;

 protected:
  ~Member() = default;
};

}  // namespace huddle::daemon
