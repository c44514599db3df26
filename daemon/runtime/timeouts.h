#pragma once

#include <algorithm>
#include <chrono>

namespace huddle::daemon {

/// The intervals that follow from `peer_timeout`, the time within which ranks hear of a daemon that
/// is frozen or cut off.
struct Timeouts {
  using Milliseconds = std::chrono::milliseconds;

  static constexpr Milliseconds kMinHeartbeatInterval{50};
  /// How long to wait before reporting a daemon as lost. One that stops cleanly ends its groups
  /// first, but that message travels on another connection, and may arrive after the disconnect.
  static constexpr Milliseconds kLossGrace{250};

  /// The time between heartbeats, both those to other daemons and those that local ranks see.
  Milliseconds heartbeat_interval() const {
    return std::clamp(timeout / 20, kMinHeartbeatInterval, Milliseconds(500));
  }
  /// A peer that is silent for this long is lost. The rest of the timeout is left for noticing and
  /// reporting that.
  Milliseconds silence() const { return timeout - 2 * heartbeat_interval() - kLossGrace; }
  /// How long a link may take to open, or stay silent. It is longer than silence(), so that if
  /// heartbeats have stopped too, their clearer error comes first.
  Milliseconds link() const { return silence() + heartbeat_interval(); }

  Milliseconds timeout{10'000};
};

}  // namespace huddle::daemon
