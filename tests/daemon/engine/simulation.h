// Runs the real engines and links of several nodes in one thread, connected by streams in memory. A
// seed decides which node runs next, how short each read and write is, and how long bytes are
// delayed.
#pragma once

#include <deque>
#include <map>
#include <random>
#include <vector>

#include "daemon/engine/engine.h"
#include "daemon/net/tcp/link.h"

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

class SimulatedNode final : private Transport, private FrameSink {
 public:
  using Pipes = std::map<std::pair<Node, Node>, MemoryStream::Pipe>;

  SimulatedNode(const Placement& placement, Node node, Random& random, Pipes& pipes);

  const GroupLayout& layout() const { return layout_; }
  Engine& engine() { return engine_; }
  void compute() { workers_.run_one_tile(); }
  /// Each of these does one write, or one read, on every link.
  void write();
  void read();
  void reconnect(Node other) { peers_.at(other).link.on_open(); }
  /// The node's rank gives the group up, and so may refill its buffers.
  void abort_rank() { has_aborted_rank_ = true; }

 private:
  struct Peer {
    Peer(FrameSink& sink, const MemoryStream& its_stream) : link(sink), stream(its_stream) {
      // On a short path, large payloads are sent without a copy.
      link.note_round_trip({});
      link.on_open();
    }
    Link link;
    MemoryStream stream;
  };

  void send(const Token& node, OutgoingFrame frame) override;
  void withdraw(const Token& node, const SendWaiter& waiter) override;
  std::byte* recv_buffer(const FrameHeader& header) override;
  void on_recv(const FrameHeader& header) override;
  std::vector<Routes::Route> make_routes() const;

  const GroupLayout layout_;
  std::map<Node, Peer> peers_;
  bool has_aborted_rank_ = false;
  Account account_{0, {}};
  ScratchPool scratch_;
  /// The workers have no thread but the caller's, so that a seed always gives the same run.
  Workers workers_{1, [] {}};
  Routes routes_;
  FrameMatcher matcher_;
  Engine engine_;
};

}  // namespace huddle::daemon
