#pragma once

#include <deque>
#include <optional>
#include <unordered_map>

#include "daemon/control/network.h"
#include "daemon/control/peer.h"
#include "daemon/loop/event_loop.h"
#include "daemon/patience.h"
#include "metrics/metrics.h"

namespace huddle::daemon {

/// This node among its peers. It routes frames and messages to groups by their tickets, and decides
/// when a peer is lost. cluster.cc has the first, and cluster_watch.cc the second.
class Cluster final : public Network, private Planes::Owner {
 public:
  struct Options {
    std::vector<shm::Rule> rules;
    Patience patience;
    /// Of the cluster key, or zero.
    shm::Token fingerprint;
  };

  Cluster(EventLoop& loop, metrics::Metrics& metrics, Planes& planes, const Identity& identity,
          const Options& options);
  ~Cluster();

  /// Returns the endpoint, with the port that it got.
  Endpoint listen(const Endpoint& endpoint);
  /// Without addresses.
  const shm::NodeCard& card() const { return card_; }
  /// With addresses, and signed. If this node does not listen yet, it starts to, on all interfaces.
  /// Only then does a client get to choose among them: a service's are the same for all users.
  shm::NodeCard announce(const std::string& interfaces);
  /// Those that `announce` would give.
  std::vector<std::string> addresses(const std::string& interfaces) const;
  /// For groups that join from now on.
  void set_rules(std::vector<shm::Rule> rules) { card_.rules = std::move(rules); }
  /// Fills in who this node is, and its peers.
  void describe(shm::DaemonStatus& status) const;

  std::unique_ptr<Enrolment> enrol(const shm::Roster& roster, const shm::Token& id,
                                   Account& account, Correspondent& group) override;
  Transport& transport() override { return planes_; }

  /// How many descriptors to keep free, for links that have yet to open and for ZeroMQ.
  std::size_t headroom() const;
  /// For stopping, when no group is enrolled: lets go of the lines.
  void hang_up();

 private:
  class Membership;
  template <class Value>
  using ByToken = std::unordered_map<shm::Token, Value, shm::Token::Hash>;

  struct Route {
    Correspondent* group;
    Node from;
  };

  /// A loss that groups have not been told of yet.
  struct Loss {
    Time due;
    std::vector<Ticket> tickets;
    std::string reason;
    bool frames_lost;
    bool is_of_this_node = false;
  };

  void check(const shm::Roster& roster) const;
  Peer& meet(const shm::NodeCard& card, Account& account);
  /// Null unless a group has brought a genuine card.
  Peer* known(const shm::Token& node);
  void get_to_know_some();
  void send(const shm::Token& node, ControlMessage message);
  void route(const shm::Token& from, const ForGroup& mail);

  shm::LinkStatus link_to(const shm::Token& node) const;
  void on_tick();
  bool is_awaited(const Peer& peer) const;
  void watch(const shm::Token& node, Peer& peer, std::chrono::milliseconds elapsed);
  void give_up_on(const shm::Token& node, Peer& peer);
  void give_up_on_link(const shm::Token& node, Peer& peer);
  void sever(const Peer& peer);
  void report_loss(const Peer& peer, std::string reason, bool frames_lost);
  void deliver_losses();

  bool on_message(std::string_view bytes) override;
  std::byte* landing(const FrameHeader& header) override;
  void landed(const FrameHeader& header) override;
  std::optional<Directions> directions_to(const shm::Token& node) override;
  bool admits(const shm::Token& node, const Pass& pass) override;
  void ask_to_dial(const shm::Token& node) override { send(node, DialMe{}); }
  void link_opened(const shm::Token& node) override;
  void link_heard(const shm::Token& node) override;
  void link_ended(const shm::Token& node, const shm::Error& reason, bool orderly) override;
  void stranger_dropped(const shm::Error& reason) override;

  EventLoop& loop_;
  metrics::Metrics& metrics_;
  Planes& planes_;
  const Identity& identity_;
  const Patience patience_;
  shm::NodeCard card_;
  std::optional<Endpoint> endpoint_;
  bool listens_on_demand_ = false;
  ByToken<Peer> peers_;
  ByToken<Route> routes_;

  /// Getting to know a peer takes a third of a millisecond, so thousands must not be done at once.
  std::deque<shm::Token> newcomers_;
  Timer introductions_;
  Timer tick_;
  std::chrono::milliseconds beat_;
  std::deque<Loss> losses_;
  Timer loss_due_;
};

}  // namespace huddle::daemon
