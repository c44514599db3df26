#pragma once

#include <optional>

#include "base/clock.h"

namespace huddle::daemon {

/// What heartbeats have shown of a peer.
struct PeerTiming {
  /// How far its clock is ahead of this node's, once that is known.
  std::optional<Duration> ahead;
  Duration shortest_round_trip{};
};

}  // namespace huddle::daemon
