#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "daemon/groups/membership.h"
#include "daemon/session/session.h"

namespace huddle::daemon {

/// Describes a group for `huddle status` and the metrics, and exchanges that view with the group's
/// other nodes. Wherever a session is passed, it is null unless the group is running.
class StatusViews {
 public:
  using Listener = std::function<void(const shm::NodeView&)>;

  StatusViews(const Membership& membership, const GroupStats& stats)
      : membership_(membership), stats_(stats) {}

  /// The status with this node's view. `in_full` adds the straggler, the roster and the links.
  shm::GroupStatus status(const Session* session, Time now, bool in_full) const;
  /// Asks the other nodes for their views, and returns how many it has asked. The listener gets the
  /// answers for as long as the caller keeps it alive.
  std::size_t request(const std::shared_ptr<Listener>& listener);
  void send_own(const Session* session, Node to) const;
  void on(Node from, shm::NodeView view) const;

 private:
  shm::NodeView own_view(const Session* session, Time now, bool with_links) const;

  const Membership& membership_;
  const GroupStats& stats_;
  std::vector<std::weak_ptr<Listener>> listeners_;
};

}  // namespace huddle::daemon
