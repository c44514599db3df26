#pragma once

#include <algorithm>
#include <chrono>

namespace huddle::daemon {

/// The intervals that follow from `peer_timeout`, the time within which ranks hear of a daemon that
/// is frozen or cut off.
struct Timeouts {
  using Milliseconds = std::chrono::milliseconds;

  static constexpr Milliseconds kMinHeartbeatInterval{50};
  /// A daemon that stops in good order ends its groups first, but that news takes another
  /// connection than the news of its end.
  static constexpr Milliseconds kLossGrace{250};

  /// Between heartbeats, and between the pulses that ranks see.
  Milliseconds heartbeat_interval() const {
    return std::clamp(timeout / 20, kMinHeartbeatInterval, Milliseconds(500));
  }
  /// A silence this long is a loss. The rest of the timeout is for noticing and reporting it.
  Milliseconds silence() const { return timeout - 2 * heartbeat_interval() - kLossGrace; }
  /// For a link alone. If heartbeats have stopped too, they give the better explanation first.
  Milliseconds link() const { return silence() + heartbeat_interval(); }

  Milliseconds timeout{10'000};
};

}  // namespace huddle::daemon
