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

  /// If this is set, every control message takes so long, and not a random time.
  std::optional<Duration> latency;

 private:
  friend class Port;

  Duration some_delay() const;

  std::map<int, Port*> ports_;
  std::set<std::pair<int, int>> cuts_;
};

/// One node's end of the network. Its destructor closes the connections as the kernel does when a
/// daemon dies.
class Port final : public daemon::Interconnect, private daemon::Links::Owner {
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
  Interconnect::Owner& owner() { return *owner_; }

  /// What this node has used of the network.
  struct Counts {
    /// Control connections that it has dialled, and the most that it has had at once.
    std::size_t connections = 0;
    std::size_t most_connections = 0;
    /// Messages for groups and jobs that it has sent, and has received.
    std::size_t sent = 0;
    std::size_t received = 0;
    std::size_t heartbeats = 0;
  };
  Counts counts;
  std::size_t connections() const { return channels_.size(); }

  std::uint16_t listen(const daemon::ListenAddresses& where, Interconnect::Owner& owner) override;
  std::unique_ptr<daemon::ControlChannel> connect(const std::vector<daemon::Endpoint>& endpoints,
                                                  daemon::ControlChannel::Events events) override;
  daemon::Transport& transport() override { return links_; }
  shm::TransportStatus transport_status() override { return {}; }
  void ping_link(const Token& node) override { links_.open(node)->ping(); }
  void close_link(const Token& node) override;
  daemon::LinkState link_state(const Token& node) const override { return links_.state(node); }
  std::vector<shm::PathStatus> link_paths(const Token& /*node*/) const override { return {}; }
  bool has_unacknowledged(const Token& node, const daemon::RouteToken& token) const override {
    return links_.has_unacknowledged(node, token);
  }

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
    daemon::Slot slot;
    daemon::NodeCredential credential{};
    std::array<daemon::MemoryStream::Pipe, 2> written_by;
    std::array<bool, 2> closed_by{};
    bool accepted = false;
    bool is_reset = false;
  };

  /// A slot of the link to a node.
  using Place = std::pair<Token, daemon::Slot>;

  struct ConnectionEnd {
    ConnectionEnd() = default;
    ConnectionEnd(const ConnectionEnd&) = delete;
    ~ConnectionEnd() { close(); }

    void close();

    std::shared_ptr<DataConnection> connection;
    /// It is set once the other end has accepted the connection.
    std::optional<daemon::MemoryConnection> open;
    bool is_parked = false;
    std::size_t side = 0;
    Time next_dial;
  };

  void on_frame(const daemon::FrameHeader& header, daemon::ScratchPool::Lease payload) override {
    owner_->on_frame(header, std::move(payload));
  }
  void tend_connections(const Token& node) override;
  void on_bytes_received(const Token& node) override { owner_->link_received(node); }

  bool reaches(int port) const { return !network_.is_cut(number_, port); }
  void dial(const Place& place, ConnectionEnd& end);
  void accept(const std::shared_ptr<DataConnection>& connection);
  bool read_connection(const Place& place);
  bool read_control();
  void disconnect(const Place& place, const char* reason);
  std::vector<Place> places() const;

  Network& network_;
  const int number_;
  const Token self_;
  Interconnect::Owner* owner_ = nullptr;
  std::vector<Channel*> channels_;
  std::vector<std::shared_ptr<ControlConnection>> incoming_;
  std::vector<std::weak_ptr<ControlConnection>> outgoing_;
  std::vector<std::shared_ptr<DataConnection>> arrivals_;
  daemon::ScratchPool scratch_;
  daemon::Links links_{scratch_, *this, [] {}};
  std::map<Place, ConnectionEnd> ends_;
  std::string last_group_message_;
  bool refuses_control_connections_ = false;
};

}  // namespace huddle::simulation
