#pragma once

#include <algorithm>
#include <chrono>

namespace huddle::daemon {

/// How long the daemon waits for other daemons.
struct Timeouts {
  using Milliseconds = std::chrono::milliseconds;

  /// A connection whose bytes the other machine has not acknowledged for this long is replaced.
  /// Otherwise TCP would back off for minutes after a blip, or never learn that a firewall has
  /// forgotten the connection.
  static constexpr Milliseconds kStalledConnection{5000};
  /// The same where there is another path for the traffic to move to.
  static constexpr Milliseconds kStalledPath{1000};
  static constexpr Milliseconds kMinRedialDelay{10};
  static constexpr Milliseconds kMaxRedialDelay{1000};
  /// How long to wait before reporting a daemon as lost. One that stops cleanly ends its groups
  /// first, and that message may still be unread.
  static constexpr Milliseconds kLossGrace{250};
  /// A daemon that has closed its connection is lost, unless it is heard again within this time.
  static constexpr Milliseconds kCloseGrace{600};

  /// The time between heartbeats, both those to other daemons and those that local ranks see.
  Milliseconds heartbeat_interval() const {
    return std::clamp(peer / 20, Milliseconds(50), Milliseconds(500));
  }
  /// Heartbeats keep time with the wall clock. A daemon then wakes once for all of its peers, and
  /// all nodes of a job are disturbed at the same moment and not in turn.
  static std::chrono::nanoseconds until_next_beat(Milliseconds interval) {
    return interval - std::chrono::system_clock::now().time_since_epoch() % interval;
  }
  /// A peer that is silent for this long is named in the log. Nothing fails for it.
  Milliseconds suspicion() const { return std::min(peer / 2, Milliseconds(5000)); }
  /// How long a port that has never answered is waited for. The likely cause is a wrong address or
  /// a firewall, which waiting does not cure.
  Milliseconds first_contact() const { return std::min(peer, Milliseconds(10'000)); }

  /// A peer that neither node has needed for this long is forgotten. Half of it outlasts a job's
  /// surveys, which go on for a moment after its groups.
  Milliseconds idle() const {
    return std::clamp(peer / 5, Milliseconds(6000), Milliseconds(60'000));
  }

  /// The peer timeout: how long a call waits for a silent node, unless its group has its own value.
  Milliseconds peer{300'000};
};

}  // namespace huddle::daemon
