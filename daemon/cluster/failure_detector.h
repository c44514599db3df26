#pragma once

#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "daemon/cluster/peer.h"
#include "daemon/runtime/event_loop.h"
#include "daemon/runtime/timeouts.h"

namespace huddle::daemon {

/// Sends heartbeats, decides when a peer is lost or dead, and tells the groups that share it.
///
/// A peer is *lost* when it has been silent for too long, or when its control connection or its
/// link breaks. It may still be running. It is *dead* if its own end has closed a connection with
/// no Goodbye and its port then refuses new ones. A refusal alone may come from a firewall, and a
/// close alone from a proxy.
///
/// Groups hear of a loss only after Timeouts::kLossGrace, so that a better cause can arrive first.
class FailureDetector {
 public:
  /// The detector keeps each peer's `liveness`, and erases from `peers` those that no group uses
  /// and that are lost or were never reached.
  FailureDetector(EventLoop& loop, Fabric& fabric, const Timeouts& timeouts, Peers& peers);

  /// Starts the heartbeats, unless they are running. They stop when there is no peer left.
  void start();
  void stop() { tick_.set(kNever); }

  /// A peer has been verified, and its control connection is being opened.
  void on_connecting(const Token& node, Peer& peer);
  void on_cannot_connect(const Token& node, std::string reason);
  /// This node's control connection to the peer has broken, or could not be opened.
  void on_disconnect(const Token& node);
  /// See Fabric::Owner.
  void on_close_by(const Token& node);
  void on_message(Peer& peer, const ControlMessage& message);
  /// See LinkOwner for these two.
  void on_link_received(const Token& node);
  void on_link_ended(const Token& node, const StatusError& reason, bool orderly);

  /// Zero for a peer whose silence is no more than the gap between heartbeats explains.
  Duration unusual_silence(const Peer& peer) const;

 private:
  /// A loss that the groups have not been told of yet.
  struct Loss {
    Time due;
    Token node;
    /// The groups that shared the peer when it was lost.
    std::vector<RouteToken> groups;
    std::string reason;
    bool frames_lost;
    /// It is this node that has been cut off, and not the peer.
    bool is_of_this_node = false;
    /// Set if the peer's port has refused a connection. See GroupListener::node_died.
    std::optional<Duration> silence_before_death;
  };

  void on_tick();
  void check(const Token& node, Peer& peer, std::chrono::milliseconds interval,
             std::int64_t elapsed_intervals);
  void give_up_on(const Token& node, Peer& peer);
  void give_up_on_link(const Token& node, Peer& peer);
  void on_refusal(const Token& node);
  /// Returns the queued loss, or null if no group shares the peer.
  Loss* queue_loss(const Token& node, std::string reason, bool frames_lost);
  void deliver_loss();

  EventLoop& loop_;
  Fabric& fabric_;
  const Timeouts timeouts_;
  Peers& peers_;
  Timer tick_;
  /// In the event loop's running time.
  Time last_tick_;
  /// The shortest heartbeat interval that this node or any of its peers wants.
  std::chrono::milliseconds interval_;
  std::deque<Loss> losses_;
  Timer next_loss_;
};

}  // namespace huddle::daemon
