// Runs the real engines and links of several nodes in one thread, connected by streams in memory. A
// seed decides which node runs next, how short each read and write is, and how long bytes are
// delayed.
#pragma once

#include <deque>
#include <map>
#include <random>
#include <vector>

#include "daemon/engine/engine.h"
#include "daemon/net/link/links.h"
#include "daemon/net/link/stream_connection.h"

namespace huddle::daemon {

using Random = std::mt19937_64;

/// One end of a connection.
class MemoryStream final : public Stream {
 public:
  struct Pipe {
    std::string bytes;
    /// How many of the bytes have been read, and how many have arrived. The rest are still delayed.
    std::size_t read = 0;
    std::size_t arrived = 0;
  };

  MemoryStream(Random& random, Pipe& out, Pipe& in) : random_(random), out_(out), in_(in) {}

  std::size_t write(std::span<const iovec> parts) override;
  std::optional<std::size_t> read(std::span<const iovec> parts) override;

 private:
  Random& random_;
  Pipe& out_;
  Pipe& in_;
};

/// A link's connection over a MemoryStream. It needs no waking, because it is polled.
class MemoryConnection final : public StreamConnection {
 public:
  MemoryConnection(const std::shared_ptr<Link>& link, const Slot& slot)
      : StreamConnection(link, slot) {
    link->attach(*this);
  }
  ~MemoryConnection() override { link().detach(*this); }

 private:
  void wake() override {}
};

class SimulatedNode final : private Links::Owner, private RouteTable {
 public:
  /// By the node that writes, the node that reads, and the connection's ordinal.
  using Pipes = std::map<std::tuple<Node, Node, std::uint8_t>, MemoryStream::Pipe>;

  /// The node's window follows `round_trip`, which delays nothing.
  SimulatedNode(const Placement& placement, Node node, Random& random, Pipes& pipes,
                Duration round_trip);

  const GroupLayout& layout() const { return layout_; }
  Engine& engine() { return engine_; }
  void compute() { workers_.run_one_tile(); }
  /// Each of these does one turn of writing, or of reading, on every connection.
  void write();
  void read();
  /// Adds a connection, or replaces it.
  void connect(Node other, std::uint8_t ordinal);
  /// The node's rank gives the group up, and so may refill its buffers.
  void abort_rank() { has_aborted_rank_ = true; }

 private:
  void on_frame(const FrameHeader& header, ScratchPool::Lease payload) override;
  void tend_connections(const Token& /*node*/) override {}
  void on_bytes_received(const Token& /*node*/) override {}
  const FrameRoute& route_to(Node node) override { return table_[index(node)]; }
  const FrameRoute* find_route(Node node) const override { return &table_[index(node)]; }
  const std::vector<Node>& contacts() const override { return others_; }
  MemoryStream stream_to(const std::pair<Node, std::uint8_t>& end);

  const GroupLayout layout_;
  Random& random_;
  Pipes& pipes_;
  const PeerTiming timing_;
  bool has_aborted_rank_ = false;
  Account account_{0, {}};
  ScratchPool scratch_;
  const Hardware hardware_;
  Links links_{scratch_, *this, [] {}};
  std::map<std::pair<Node, std::uint8_t>, MemoryConnection> connections_;
  /// The workers have no thread but the caller's, so that the seed decides when they run.
  Workers workers_{1, hardware_, [] {}};
  std::vector<FrameRoute> table_;
  std::vector<Node> others_;
  Routes routes_;
  FrameMatcher matcher_;
  Engine engine_;
};

}  // namespace huddle::daemon
