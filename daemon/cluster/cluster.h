#pragma once

#include <deque>
#include <map>
#include <optional>
#include <unordered_map>

#include "daemon/cluster/network.h"
#include "daemon/cluster/peer.h"
#include "daemon/runtime/event_loop.h"
#include "daemon/runtime/timeouts.h"
#include "metrics/metrics.h"
#include "shm/messages/messages.h"

namespace huddle::daemon {

/// This node among its peers. It routes frames and messages to groups by their tickets, and decides
/// when a peer is lost. cluster.cc has the first, and cluster_watch.cc the second.
class Cluster final : public Network, private Fabric::Owner {
 public:
  struct Options {
    std::vector<shm::Rule> rules;
    Timeouts timeouts;
    /// Of the cluster key, or zero.
    Token fingerprint;
    /// Limits the addresses of a node that listens only when it is asked to.
    std::optional<Endpoint> on_demand;
  };

  Cluster(EventLoop& loop, metrics::Metrics& metrics, Fabric& fabric, const Identity& identity,
          const Options& options);
  ~Cluster();

  /// Returns the endpoint, with the port that it got.
  Endpoint listen(const Endpoint& endpoint);
  /// Without addresses.
  const shm::NodeInfo& info() const { return info_; }
  /// With addresses, and signed. A service's are the same for all users. A node that has not been
  /// told to `listen` starts to now, on just the addresses that the request needs.
  shm::NodeInfo announce(const shm::Listen& request);
  /// Those that `announce` would give to a group that spans machines.
  std::vector<std::string> addresses(const std::string& interfaces) const;
  /// While there is a reason, `announce` throws it.
  void refuse_new_peers(std::optional<StatusError> reason) { refusal_ = std::move(reason); }
  /// For groups that join from now on.
  void set_rules(std::vector<shm::Rule> rules) { info_.rules = std::move(rules); }
  /// Fills in who this node is, and its peers.
  void describe(shm::DaemonStatus& status) const;

  std::unique_ptr<GroupRegistration> register_group(const shm::Roster& roster, const Token& id,
                                                    Account& account,
                                                    GroupListener& group) override;
  Transport& transport() override { return fabric_; }

  /// How many descriptors to keep free, for links that have yet to open and for ZeroMQ.
  std::size_t descriptor_reserve() const;
  /// For stopping, when no group is enrolled: lets go of the lines.
  void disconnect_all();

 private:
  class Registration;
  template <class Value>
  using ByToken = std::unordered_map<Token, Value, Token::Hash>;

  struct Route {
    GroupListener* group;
    Node from;
  };

  /// A loss that groups have not been told of yet.
  struct Loss {
    Time due;
    std::vector<RouteToken> tickets;
    std::string reason;
    bool frames_lost;
    Token node;
    bool is_of_this_node = false;
    /// If its port has refused a connection, as in GroupListener::node_died.
    std::optional<Duration> silence_before_death;
  };

  void check(const shm::Roster& roster) const;
  Peer& add_peer(const shm::NodeInfo& info, Account& account);
  /// Null unless a group has brought a genuine card.
  Peer* verified_peer(const Token& node);
  void connect_some();
  void send(const Token& node, ControlMessage message);
  void route(const Token& from, const ForGroup& for_group);

  shm::LinkStatus link_to(const Token& node) const;
  void on_tick();
  bool is_awaited(const Peer& peer) const;
  void watch(const Token& node, Peer& peer, std::chrono::milliseconds elapsed);
  void give_up_on(const Token& node, Peer& peer);
  void give_up_on_link(const Token& node, Peer& peer);
  void sever(const Peer& peer);
  /// Returns the report, or null if no group has the peer.
  Loss* report_loss(const Token& node, std::string reason, bool frames_lost);
  void report_refusal(const Token& node);
  void deliver_losses();

  std::optional<Token> on_message(std::string_view bytes) override;
  void on_close_by(const Token& node) override;
  std::byte* recv_buffer(const FrameHeader& header) override;
  void on_recv(const FrameHeader& header) override;
  std::optional<DialInfo> dial_info_for(const Token& node) override;
  bool authenticate(const Token& node, const NodeCredential& credential) override;
  void ask_to_dial(const Token& node) override { send(node, DialMe{}); }
  void link_opened(const Token& node) override;
  void link_received(const Token& node) override;
  void link_ended(const Token& node, const StatusError& reason, bool orderly) override;
  void stranger_dropped(const StatusError& reason) override;

  EventLoop& loop_;
  metrics::Metrics& metrics_;
  Fabric& fabric_;
  const Identity& identity_;
  const Timeouts timeouts_;
  shm::NodeInfo info_;
  /// Of `listen`.
  std::optional<Endpoint> endpoint_;
  const std::optional<Endpoint> on_demand_;
  /// The port of each set of addresses that `announce` has listened on.
  std::map<std::vector<std::string>, std::uint16_t> ports_on_demand_;
  /// The card that `announce` last gave, unless an earlier one was for other machines and it was
  /// not.
  std::optional<shm::NodeInfo> announced_;
  std::optional<StatusError> refusal_;
  ByToken<Peer> peers_;
  ByToken<Route> routes_;

  /// Getting to know a peer takes a third of a millisecond, so thousands must not be done at once.
  std::deque<Token> unconnected_;
  Timer connect_timer_;
  Timer tick_;
  std::chrono::milliseconds interval_;
  std::deque<Loss> losses_;
  Timer loss_due_;
};

}  // namespace huddle::daemon
