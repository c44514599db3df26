#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "shm/memory/segment.h"
#include "shm/messages/messages.h"

namespace huddle::daemon {

class Group;
struct GpuObject;

/// One of this node's ranks, as its group sees it. No function calls back into the group.
class Member {
 public:
  virtual void reply(const shm::Reply& message, std::span<const int> descriptors) = 0;
  /// Throws if the rank has shared no such segment, or if it could not be mapped.
  virtual std::shared_ptr<const shm::Mapping> segment(std::uint64_t id) = 0;
  /// Throws unless the rank has exported it, and it is open.
  virtual std::shared_ptr<const GpuObject> exported(std::uint64_t id) = 0;
  /// The group that it must depart from before it is destroyed, if any.
  virtual void belongs_to(Group* group) = 0;

 protected:
  ~Member() = default;
};

struct LocalRank {
  shm::Rank rank{};
  /// Null before the rank attaches, and after it has gone.
  Member* member = nullptr;
  /// Its second connection, which waits for a place among the survivors.
  Member* candidate = nullptr;
  /// It was absent or stalled at the last inquiry into a timeout.
  bool is_suspect = false;
  bool has_control_segment = false;
};

}  // namespace huddle::daemon
