#pragma once

#include <deque>
#include <optional>
#include <unordered_map>
#include <unordered_set>

#include "daemon/control/network.h"
#include "daemon/control/switchboard.h"
#include "daemon/transport/links.h"
#include "metrics/metrics.h"

namespace huddle::daemon {

/// This node among its peers. It routes frames and messages to groups by their tickets, and decides
/// when a peer is lost.
class Cluster final : public Network, private Links::Owner {
 public:
  Cluster(EventLoop& loop, metrics::Metrics& metrics, std::vector<shm::Rule> rules);
  ~Cluster();

  /// Returns the endpoint, with the port that it got.
  Endpoint listen(const Endpoint& endpoint);
  /// Without addresses.
  const shm::NodeCard& card() const { return card_; }
  /// With addresses. If this node does not listen yet, it starts to, on all interfaces.
  shm::NodeCard announce(const std::string& interfaces);

  std::unique_ptr<Enrolment> enrol(const shm::Roster& roster, Correspondent& group) override;
  Transport& transport() override { return links_; }
  Links& links() { return links_; }

  /// How many descriptors to keep free, for links that have yet to open and for ZeroMQ.
  std::size_t headroom() const;
  /// For stopping, when no group is enrolled: sends the last control messages.
  void hang_up();

 private:
  class Membership;
  template <class Value>
  using ByToken = std::unordered_map<shm::Token, Value, shm::Token::Hash>;

  struct Peer {
    Endpoint endpoint;
    std::unique_ptr<Switchboard::Line> line;
    /// What it puts on its frames, for each group that it shares with this node.
    std::unordered_set<Ticket, shm::Token::Hash> tickets;
    /// Counted in ticks, not time, so that a pause of this daemon is not taken for its peers'.
    int silent_ticks = 0;
    bool lost = false;
  };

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
  };

  void check(const shm::Roster& roster) const;
  Peer& meet(const shm::Roster& roster, Node node);
  void send(const shm::Token& node, ControlMessage message);
  void on_message(std::string_view bytes);
  void on_tick();
  bool is_awaited(const Peer& peer) const;
  void report_loss(const Peer& peer, std::string reason, bool frames_lost);
  void deliver_losses();

  std::byte* landing(const FrameHeader& header) override;
  void landed(const FrameHeader& header) override;
  std::optional<Endpoint> data_endpoint(const shm::Token& node) override;
  void ask_to_dial(const shm::Token& node) override { send(node, DialMe{}); }
  void link_ended(const shm::Token& node, const shm::Error& reason, bool orderly) override;
  void link_opened(const shm::Token& node) override;
  void stranger_dropped(const shm::Error& reason) override;

  EventLoop& loop_;
  metrics::Metrics& metrics_;
  const shm::NodeCard card_;
  std::optional<Endpoint> endpoint_;
  Links links_;
  std::optional<Switchboard> switchboard_;
  ByToken<Peer> peers_;
  ByToken<Route> routes_;
  Timer tick_;
  std::deque<Loss> losses_;
  Timer loss_due_;
};

}  // namespace huddle::daemon
