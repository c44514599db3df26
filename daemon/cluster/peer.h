#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <unordered_set>
#include <vector>

#include "daemon/cluster/fabric.h"
#include "daemon/cluster/messages.h"
#include "daemon/cluster/peer_clock.h"
#include "daemon/sharing/account.h"

namespace huddle::daemon {

inline constexpr std::string_view kAddressAdvice =
    "Choose the interface with HUDDLE_IFNAME, or with --listen for a service";

/// Another node. Clients bring its cards, so it is known only once one of them has proved genuine.
class Peer {
 public:
  Peer(const Identity& self, Charge descriptors)
      : self_(self), descriptors_(std::move(descriptors)) {}

  bool is_verified() const { return channel_ != nullptr; }
  bool has_unverified_info() const { return !unverified_.empty(); }
  void add_info(const shm::NodeInfo& info) { unverified_.push_back(info); }
  /// Connects by the first genuine card, and uses the cards up. Throws if none will do.
  void verify_and_connect(const shm::NodeInfo& own, Fabric& fabric,
                          std::function<void()> on_disconnect);
  /// Back to before it was known, for a new group.
  void reset();

  /// Messages wait until the peer is known, and those for groups until it has been heard. So a node
  /// that nobody can call never says that it is ready to join.
  void send(ControlMessage message);
  /// Something has come from it. That ends its silence only if it can be answered.
  void note_received();
  bool authenticate(const NodeCredential& credential);
  /// As in ControlChannel.
  void probe(std::function<void()> on_refusal) { channel_->probe(std::move(on_refusal)); }
  /// All that the peer sent before this time has been heard, since its echoes come in order with
  /// its other messages.
  Time heard_until() const { return was_reset_ ? Time() : last_echoed_; }
  void on(const Heartbeat& heartbeat);
  void on(const Echo& echo);
  const PeerClock& clock() const { return clock_; }

  bool reached() const { return channel_ && channel_->reached(); }
  // These need it to be known.
  const Endpoint& endpoint() const { return endpoint_; }
  const std::string& host() const { return host_; }
  const NodeCredential& credential() const { return own_credential_; }
  std::chrono::milliseconds heartbeat_interval() const { return heartbeat_interval_; }

  /// What it puts on its frames, for each group that it shares with this node.
  std::unordered_set<RouteToken, Token::Hash> tickets;
  /// Added up in ticks, so that a pause of this daemon is not taken for its peers'.
  std::chrono::milliseconds silence{};
  /// The same for its link alone, which a firewall may cut while control messages pass.
  std::chrono::milliseconds link_silence{};
  bool lost = false;
  /// Its own end has closed the connection that its last message came by.
  bool has_closed = false;
  /// It has closed its connection, and its port refuses new ones.
  bool refuses = false;
  /// Since its last heartbeat.
  bool has_said_goodbye = false;
  bool has_died() const { return refuses && !has_said_goodbye; }

 private:
  void send_unsent();

  const Identity& self_;
  /// To the user whose group first brought it.
  Charge descriptors_;
  std::vector<shm::NodeInfo> unverified_;
  std::vector<ControlMessage> unsent_;
  bool was_heard_ = false;

  Token id_;
  shm::PublicKey key_{};
  Endpoint endpoint_;
  std::string host_;
  PeerClock clock_;
  /// When the last heartbeat that it has echoed was sent.
  Time last_echoed_;
  /// Messages may have been lost between its old line and its new one.
  bool was_reset_ = false;
  std::chrono::milliseconds heartbeat_interval_{};
  NodeCredential own_credential_{};
  /// Once it has been verified.
  std::optional<NodeCredential> peer_credential_;
  std::unique_ptr<ControlChannel> channel_;
};

}  // namespace huddle::daemon
