// A simulated network for control messages and data links, with delays, short reads and writes,
// partitions and broken connections.
#pragma once

#include <deque>
#include <map>
#include <memory>
#include <set>

#include "daemon/cluster/interconnect.h"
#include "tests/daemon/engine/simulation.h"

namespace huddle::simulation {

class Port;

/// The state that all nodes share. Node k listens on port 2k + 2.
class Network {
 public:
  /// While the path between nodes `a` and `b` is cut, nothing passes in either direction.
  void set_cut(int a, int b, bool cut);
  bool is_cut(int a, int b) const { return cuts_.contains(std::minmax(a, b)); }

 private:
  friend class Port;

  std::map<int, Port*> ports_;
  std::set<std::pair<int, int>> cuts_;
};

/// One node's end of the network. Its destructor closes the connections as the kernel does when a
/// daemon dies.
class Port final : public daemon::Interconnect {
 public:
  Port(Network& network, int number, const Token& self);
  Port(const Port&) = delete;
  ~Port();

  /// Each does a random part of the pending I/O, and returns whether more may follow.
  bool write();
  bool read();

  /// These reset a connection, as a firewall might. Each end still reads some of what was in
  /// flight. They return what was lost, or null if nothing was.
  const char* reset_a_link();
  const char* reset_a_control_connection();
  /// From now on a firewall resets and refuses the control connections to this node.
  void refuse_control_connections() { refuses_control_connections_ = true; }

  /// With these three, a fuzzer acts as a peer that misbehaves. It can read the last message that
  /// this node sent to a group, put any bytes on the node's links, and hand messages to the node.
  const std::string& last_group_message() const { return last_group_message_; }
  void inject(std::string_view bytes);
  Owner& owner() { return *owner_; }

  std::uint16_t listen(const daemon::ListenAddresses& where, Owner& owner) override;
  std::unique_ptr<daemon::ControlChannel> connect(const daemon::Endpoint& endpoint,
                                                  daemon::ControlChannel::Events events) override;
  void ping_link(const Token& node) override { end_for(node).link.ping(); }
  void close_link(const Token& node) override { ends_.erase(node); }
  daemon::LinkState link_state(const Token& node) const override {
    return ends_.contains(node) ? ends_.at(node).link.state() : daemon::LinkState();
  }
  bool has_unacknowledged(const Token& node, const daemon::RouteToken& token) const override {
    return ends_.contains(node) && ends_.at(node).link.has_unacknowledged(token);
  }
  void send(const Token& node, daemon::OutgoingFrame frame) override;
  void withdraw(const Token& node, const daemon::SendWaiter& waiter) override;

 private:
  class Channel;

  struct ControlConnection {
    int from = 0;
    int to = 0;
    std::deque<std::pair<Time, std::string>> messages;
    /// The id of the node that dialled, once one of its messages has proved it.
    Token sender;
    /// The end that dialled has closed the connection, as happens when its process dies.
    bool is_closed = false;
    bool is_reset = false;
  };

  /// The arrays are indexed by side. The end that dialled is side 0.
  struct DataConnection {
    std::array<int, 2> ports{};
    Token dialler;
    daemon::NodeCredential credential{};
    std::array<daemon::MemoryStream::Pipe, 2> written_by;
    std::array<bool, 2> closed_by{};
    bool accepted = false;
    bool is_reset = false;
  };

  struct LinkEnd {
    explicit LinkEnd(daemon::FrameSink& sink);
    LinkEnd(const LinkEnd&) = delete;
    ~LinkEnd() { close_connection(); }

    void close_connection();
    bool is_open() const { return link.state().stage == daemon::LinkState::Stage::kOpen; }

    daemon::Link link;
    std::shared_ptr<DataConnection> connection;
    std::size_t side = 0;
    Time next_dial;
  };

  LinkEnd& end_for(const Token& node);
  bool reaches(int port) const { return !network_.is_cut(number_, port); }
  void dial(const Token& node, LinkEnd& end);
  void accept(const std::shared_ptr<DataConnection>& connection);
  bool read_link(const Token& node);
  bool read_control();
  void disconnect(const Token& node, const char* reason);
  std::vector<Token> linked_nodes() const;

  Network& network_;
  const int number_;
  const Token self_;
  Owner* owner_ = nullptr;
  std::vector<Channel*> channels_;
  std::vector<std::shared_ptr<ControlConnection>> incoming_;
  std::vector<std::shared_ptr<DataConnection>> arrivals_;
  std::map<Token, LinkEnd> ends_;
  std::string last_group_message_;
  bool refuses_control_connections_ = false;
};

}  // namespace huddle::simulation
