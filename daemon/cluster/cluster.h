#pragma once

#include <deque>
#include <map>
#include <optional>

#include "daemon/cluster/failure_detector.h"
#include "metrics/metrics.h"
#include "shm/messages/messages.h"

namespace huddle::daemon {

/// This node among its peers. It listens for them, checks who sent each message, and routes frames
/// and messages to groups by their route tokens. A node of one of its groups becomes a peer when
/// either of the two first needs the other, and is forgotten when neither has for a while.
class Cluster final : public Network, private Interconnect::Owner {
 public:
  struct Options {
    std::vector<shm::Rule> rules;
    Timeouts timeouts;
    /// The cluster key's fingerprint, or zero if there is no key.
    Token fingerprint;
    /// Limits the addresses, and perhaps the port, of a node that listens only when a client asks
    /// it to.
    std::optional<Endpoint> on_demand;
    TransportChoice transport{};
  };

  Cluster(EventLoop& loop, metrics::Metrics& metrics, Interconnect& interconnect,
          const Identity& identity, const Options& options);
  ~Cluster();

  /// Finds out whether libfabric can be used. Throws if it was asked for, and cannot.
  void choose_transport();
  /// Returns the endpoint with the port that was bound.
  Endpoint listen(const Endpoint& endpoint);
  /// This node's info, without addresses.
  const shm::NodeInfo& info() const { return info_; }
  /// This node's info with addresses, signed. After `listen`, they are the same for all users.
  /// Otherwise the node starts to listen now, on just the addresses that the request needs.
  shm::NodeInfo announce(const shm::Listen& request);
  /// The addresses that `announce` would give to a group that spans machines.
  std::vector<std::string> addresses(const std::string& interfaces) const;
  /// While a reason is set, `announce` throws it.
  void refuse_new_peers(std::optional<StatusError> reason) { refusal_ = std::move(reason); }
  /// The rules apply to groups that join from now on.
  void set_rules(std::vector<shm::Rule> rules) { info_.rules = std::move(rules); }
  shm::TransportStatus transport_status() const { return interconnect_.transport_status(); }
  /// Fills in who this node is, and its peers.
  void describe(shm::DaemonStatus& status) const;

  std::unique_ptr<GroupRegistration> register_group(const shm::Roster& roster, const Token& id,
                                                    const std::vector<Node>& neighbours,
                                                    Account& account,
                                                    GroupListener& group) override;
  Transport& transport() override { return interconnect_.transport(); }
  void set_job_listener(JobListener listener) override { job_listener_ = std::move(listener); }
  void send_to_job(const Token& node, ForJob message) override { send(node, std::move(message)); }
  std::optional<PeerState> peer_state(const Token& node) const override;

  /// How many descriptors to keep free, for links that have yet to open and for ZeroMQ.
  std::size_t descriptor_reserve() const;
  /// Closes all control channels, when the daemon stops. No group may still be registered.
  void disconnect_all();
  /// Whether some peer has yet to acknowledge a message or a frame, and may still do so.
  bool owes_any_peer() const;

 private:
  class Registration;

  /// What one group has sent to a node up to some moment.
  struct Sent {
    Token node;
    RouteToken route_token;
    std::uint64_t last_message = 0;
  };

  /// Returns the control port.
  std::uint16_t listen_on_demand(const std::vector<std::string>& addresses);
  void check(const shm::Roster& roster) const;
  /// The node must not be a peer yet. Throws if the user may not have another.
  void add_peer(const Token& node, Account& account);
  /// Takes in what a group's roster says of a peer.
  void introduce(Peer& peer, const shm::NodeInfo& info);
  /// Makes a node that has called a peer, if it is in some group and the credential is its own.
  void admit(const Token& node, const NodeCredential& credential);
  void forget(const Token& node);
  /// Null unless some group has brought a genuine NodeInfo. It connects now if it has not yet.
  Peer* verified_peer(const Token& node);
  void connect_some();
  void send(const Token& node, ControlMessage message);
  void route(const Token& from, const ForGroup& for_group);
  shm::LinkStatus link_to(const Token& node) const;
  bool is_link_open(const Token& node) const {
    return interconnect_.link_state(node).stage == LinkState::Stage::kOpen;
  }
  /// Whether the node has yet to acknowledge some of it, and may still do so.
  bool awaits(const Sent& sent, Duration longest_silence) const;

  // Interconnect::Owner.
  std::optional<Token> on_message(std::string_view bytes) override;
  void on_close_by(const Token& node) override { detector_.on_close_by(node); }
  void on_frame(const FrameHeader& header, ScratchPool::Lease payload) override;
  std::optional<DialInfo> dial_info_for(const Token& node) override;
  bool authenticate(const Token& node, const NodeCredential& credential) override;
  void ask_to_dial(const Token& node) override { send(node, DialMe{}); }
  void link_opened(const Token& node, bool is_resumed) override;
  void link_received(const Token& node) override { detector_.on_link_received(node); }
  void link_hung_up(const Token& node) override { detector_.on_link_hung_up(node); }
  void link_down(const Token& node, const StatusError& reason) override {
    detector_.on_link_down(node, reason);
  }
  void stranger_dropped(const StatusError& reason) override;

  EventLoop& loop_;
  metrics::Metrics& metrics_;
  Interconnect& interconnect_;
  const Identity& identity_;
  shm::NodeInfo info_;
  /// Set by `listen`.
  std::optional<Endpoint> endpoint_;
  const std::optional<Endpoint> on_demand_;
  /// The port of each set of addresses that `announce` has listened on.
  std::map<std::vector<std::string>, std::uint16_t> ports_on_demand_;
  /// The last announcement for a group that spans machines, or else the first of all.
  std::optional<shm::NodeInfo> announced_;
  std::optional<StatusError> refusal_;
  Peers peers_;
  std::vector<Registration*> registrations_;
  /// The routes of all peers, so that a frame finds its group in one lookup.
  GroupRoutes routes_;
  JobListener job_listener_;

  /// Verifying and connecting a peer takes a third of a millisecond. A call may need thousands, so
  /// they are done a few in each turn of the loop.
  std::deque<Token> unconnected_;
  Timer connect_timer_;
  FailureDetector detector_;
};

}  // namespace huddle::daemon
