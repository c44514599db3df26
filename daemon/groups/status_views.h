#pragma once

#include "daemon/groups/membership.h"
#include "daemon/groups/suspension.h"
#include "daemon/session/session.h"

namespace huddle::daemon {

/// Describes a group for its job, for `huddle status` and for the metrics. Wherever a session is
/// passed, it is null unless the group is running.
class StatusViews {
 public:
  StatusViews(const Membership& membership, const GroupStats& stats, const Suspension& suspension)
      : membership_(membership), stats_(stats), suspension_(suspension) {}

  /// The status with this node's view. `in_full` adds the roster and the links.
  shm::GroupStatus status(const Session* session, Time now, bool in_full) const;
  shm::NodeView own_view(const Session* session, Time now, bool with_links) const;

 private:
  shm::Waiter waiter(const shm::ControlSegment& segment, std::size_t local_rank, Time now) const;

  const Membership& membership_;
  const GroupStats& stats_;
  const Suspension& suspension_;
};

}  // namespace huddle::daemon
