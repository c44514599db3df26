#pragma once

#include <vector>

#include "base/token.h"
#include "daemon/net/frame.h"
#include "daemon/net/peer_timing.h"
#include "shm/collective/ids.h"

namespace huddle::daemon {

/// What the transport needs in order to carry one group's frames to and from one node.
struct FrameRoute {
  Token node;
  /// The token that this node puts on its frames for that one, and the other way round.
  RouteToken outgoing;
  RouteToken incoming;
  /// What heartbeats have shown of that node. It is kept up to date.
  const PeerTiming* timing = nullptr;
  bool leaves_machine = false;
};

/// One group's routes. There are routes only to its *contacts*, which are those of its nodes that
/// this one is in touch with. A route lasts at least until the event loop's next turn.
class RouteTable {
 public:
  /// Makes the node a contact if it is none, and counts as a use of it. Throws at a quota.
  virtual const FrameRoute& route_to(shm::Node node) = 0;
  /// Null unless the node is a contact.
  virtual const FrameRoute* find_route(shm::Node node) const = 0;
  virtual const std::vector<shm::Node>& contacts() const = 0;

 protected:
  ~RouteTable() = default;
};

}  // namespace huddle::daemon
