#pragma once

#include <algorithm>
#include <chrono>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "daemon/cluster/control_sequence.h"
#include "daemon/cluster/interconnect.h"
#include "daemon/cluster/network.h"
#include "daemon/cluster/peer_clock.h"

namespace huddle::daemon {

inline constexpr std::string_view kAddressAdvice =
    "Choose the interface with HUDDLE_IFNAME or HUDDLE_LISTEN, or with --listen for a service";

/// The group that a route token leads to, and the sender's number in that group.
struct GroupRoute {
  GroupListener* group;
  Node from;
};
using GroupRoutes = std::unordered_map<RouteToken, GroupRoute, Token::Hash>;

/// What the FailureDetector knows of a peer.
struct Liveness {
  std::chrono::milliseconds silence() const { return std::max(control_silence, link_silence); }
  bool is_only_link_silent() const { return link_silence > 2 * control_silence; }

  /// How long heartbeats have gone unanswered. It is measured in the event loop's running time, so
  /// that a pause of this daemon is not taken for the peer's.
  std::chrono::milliseconds control_silence{};
  /// The same for the link, which a firewall may cut while control messages still pass.
  std::chrono::milliseconds link_silence{};
  /// The part of `control_silence` since the peer took a connection, if it has never answered.
  std::chrono::milliseconds first_answer_awaited{};
  /// How long no group here has needed the peer, and how long the peer has not needed this node.
  std::chrono::milliseconds unused{};
  std::chrono::milliseconds unwanted{};
  /// Why the link has no connection, if that is known.
  std::string link_fault;
  /// Its silence has been logged.
  bool is_suspected = false;
  bool is_lost = false;
  /// The peer's own end has closed the connection that its last message came by.
  bool has_closed = false;
  /// After such a close, its port has refused a new connection.
  bool has_refused = false;
  /// Nothing has been heard since LinkOwner::link_hung_up.
  bool has_hung_up_on_link = false;
  /// A Goodbye has come since its last heartbeat.
  bool has_said_goodbye = false;
};

/// Another node, and the control channel to it. Its NodeInfo arrives in rosters, which clients
/// write, so nothing connects to it until the signature on one has been verified.
class Peer {
 public:
  Peer(const Identity& self, Charge descriptors)
      : self_(self), descriptors_(std::move(descriptors)) {}

  void add_info(const shm::NodeInfo& info) { unverified_.push_back(info); }
  bool has_unverified_info() const { return !unverified_.empty(); }
  /// Connects to an address in the first genuine NodeInfo, and discards the rest. Throws if none is
  /// genuine, or if this node can use none of its addresses.
  void verify_and_connect(const shm::NodeInfo& own, Interconnect& interconnect,
                          ControlChannel::Events events);
  bool is_verified() const { return channel_ != nullptr; }
  bool reached() const { return channel_ && channel_->reached(); }
  bool is_connected() const { return channel_ && channel_->is_connected(); }
  /// Adds the paths that a later group's NodeInfos bring, whose job may have named other
  /// interfaces.
  void add_paths(const shm::NodeInfo& own, const shm::NodeInfo& info);
  /// Makes a lost peer unverified again, so that a new group can try to reach it.
  void reset();

  /// Messages for groups wait until something has been received from the peer. So a node that
  /// nobody can connect to never says that it is ready.
  void send(ControlMessage message);
  /// Catches up with the peer over a new connection.
  void on_connected();
  /// Takes an authentic message, and answers it if it is a heartbeat or an echo. Returns false if
  /// the message must be dropped.
  bool receive(const Envelope& envelope);
  const ControlSequence& sequence() const { return sequence_; }
  /// Whether the credential is this peer's.
  bool authenticate(const NodeCredential& credential);
  const PeerClock& clock() const { return clock_; }
  /// All that the peer sent before this time has been received, because an echo has come with no
  /// gap before it.
  Time heard_until() const { return sequence_.was_forgotten() ? Time() : last_echoed_; }

  // These need a verified peer.
  const Endpoint& endpoint() const { return endpoint_; }
  const std::vector<Path>& paths() const { return paths_; }
  /// See shm::NodeInfo for these two.
  TransportChoice transport() const { return transport_; }
  const std::string& provider() const { return provider_; }
  const std::string& host() const { return host_; }
  /// What this node shows to the peer.
  const NodeCredential& credential() const { return own_credential_; }
  /// See ControlChannel.
  void probe(std::function<void()> on_refusal) { channel_->probe(std::move(on_refusal)); }

  /// The groups that this node shares with the peer, by the token that the peer puts on frames.
  GroupRoutes routes;
  /// A copy of the keys of `routes`, for a loop in which groups may be created.
  std::vector<RouteToken> route_tokens() const;
  /// Whether any of those groups still needs the peer.
  bool is_needed() const;
  /// Whether one of them has started, so that other nodes have reached the peer.
  bool is_known_to_be_reachable() const;
  Liveness liveness;

 private:
  void transmit(const Sequencing& place, ControlMessage message);
  void resend();
  std::vector<Endpoint> endpoints() const;
  void on(const Echo& echo, bool follows_gap);

  const Identity& self_;
  /// They are charged to the user whose group first named the peer.
  Charge descriptors_;
  std::vector<shm::NodeInfo> unverified_;
  ControlSequence sequence_;
  Time last_resend_;
  bool was_heard_ = false;

  Token id_;
  shm::PublicKey key_{};
  Endpoint endpoint_;
  std::vector<Path> paths_;
  /// The two nodes' NodeInfo::spread that `paths_` was last brought up to date with.
  std::pair<std::vector<std::string>, std::vector<std::string>> spread_;
  TransportChoice transport_{};
  std::string provider_;
  std::string host_;
  PeerClock clock_;
  /// When this node sent the last heartbeat that the peer has echoed.
  Time last_echoed_;
  NodeCredential own_credential_{};
  /// It is kept once it has been verified, to spare a signature check for every message.
  std::optional<NodeCredential> peer_credential_;
  std::unique_ptr<ControlChannel> channel_;
};

/// By node id.
using Peers = std::unordered_map<Token, Peer, Token::Hash>;

}  // namespace huddle::daemon
