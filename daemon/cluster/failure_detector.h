#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "daemon/cluster/peer.h"
#include "daemon/runtime/event_loop.h"
#include "daemon/runtime/timeouts.h"

namespace huddle::daemon {

/// Sends heartbeats, and tells the groups that share a peer when they have lost it.
///
/// - A peer is *silent* while its control channel or its link does not answer heartbeats. A broken
///   connection is only that, because it is redialled. Each group decides for itself when it has
///   waited long enough, and the other groups go on waiting.
/// - It is *lost* to all groups if its own end has closed the control connection and it is not
///   heard again at once, or if this node finds no way to connect to it at all. So it is if it has
///   hung up on one of a link's paths, and is silent on all others.
/// - It is *dead* if it said no Goodbye before that close, and its port then refuses connections.
///   A refusal alone may come from a firewall, and a close alone from a proxy.
///
/// Groups hear of a loss only after a short grace, so that a better cause can arrive first.
class FailureDetector {
 public:
  /// The detector keeps each peer's `liveness`. It calls `forget` for one that is idle, or that no
  /// group has and that does not answer. That must erase it from `peers`.
  FailureDetector(EventLoop& loop, Interconnect& interconnect, const Timeouts& timeouts,
                  Peers& peers, std::function<void(const Token& node)> forget);

  /// Starts the heartbeats, unless they are running. They stop when there is no peer left.
  void start();
  void stop() { tick_.set(kNever); }

  /// A peer has been verified, and its control connection is being opened.
  void on_connecting(const Token& node, const Peer& peer);
  /// See ControlChannel::Events.
  void on_unreachable(const Token& node);
  void on_cannot_connect(const Token& node, std::string reason);
  /// See Interconnect::Owner.
  void on_close_by(const Token& node);
  static void on_message(Peer& peer, const ControlMessage& message);
  /// See LinkOwner for these three.
  void on_link_received(const Token& node);
  void on_link_hung_up(const Token& node);
  void on_link_down(const Token& node, const StatusError& reason);

  /// Zero for a peer whose silence is no more than the gap between heartbeats explains.
  Duration unusual_silence(const Peer& peer) const;

 private:
  /// A loss that the groups have not been told of yet.
  struct Loss {
    Token node;
    std::vector<RouteToken> groups;
    std::string reason;
    /// It is this node that has been cut off, and not the peer.
    bool is_of_this_node = false;
    /// The peer has closed its connection, which is no loss if it has been heard since.
    bool is_by_close = false;
    /// Set if the peer's port has refused a connection. See GroupListener::node_died.
    std::optional<Duration> silence_before_death;
  };

  void on_tick();
  bool is_owed(const Token& node, const Peer& peer) const;
  void count_idleness(const Token& node, Peer& peer, std::chrono::milliseconds elapsed) const;
  bool is_to_be_forgotten(const Token& node, const Peer& peer) const;
  /// The time between ticks.
  std::chrono::milliseconds interval() const;
  /// Sends the peer its heartbeats, and adds `elapsed` to its silence.
  void ping(const Token& node, Peer& peer, std::chrono::milliseconds elapsed);
  void report_suspicion(const Token& node, Peer& peer) const;
  void ask_groups(const Token& node, const Peer& peer);
  std::string describe_silence(const Token& node, const Peer& peer) const;
  bool are_all_links_silent(std::chrono::milliseconds length) const;
  void on_refusal(const Token& node);
  void queue(Loss loss, Duration grace = Timeouts::kLossGrace);
  void deliver_loss();

  EventLoop& loop_;
  Interconnect& interconnect_;
  const Timeouts timeouts_;
  Peers& peers_;
  const std::function<void(const Token&)> forget_;
  Timer tick_;
  /// In the event loop's running time.
  Time last_tick_;
  /// By when they are due.
  std::multimap<Time, Loss> losses_;
  Timer next_loss_;
};

}  // namespace huddle::daemon
