#pragma once

#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <tuple>
#include <vector>

#include "daemon/engine/scratch.h"
#include "daemon/transport/link.h"
#include "shm/roster.h"

namespace huddle::daemon {

using shm::Node;

class Exchange;

/// Counts a round's unfinished transfers.
class Transfers final : public SendWaiter {
 public:
  explicit Transfers(Exchange& exchange) : exchange_(exchange) {}

  bool done() const { return pending_ == 0; }
  /// For after the exchange has dropped them.
  void forget() { pending_ = 0; }
  void sent() override;

 private:
  friend class Exchange;

  Exchange& exchange_;
  std::size_t pending_ = 0;
};

/// One group's traffic with its other nodes. It pairs arriving frames with receives. A frame goes
/// straight into its buffer if the receive came first, and otherwise waits here; credits and the
/// window bound how many do.
class Exchange {
 public:
  /// How to reach a node. This node's own route is unused.
  struct Route {
    shm::Token node;
    Ticket outgoing;
  };

  /// The slices of a call that may be sent before the receiver has granted any.
  static constexpr std::uint32_t kInitialCredit = 8;

  /// `on_sent` is called when a send ends. It must not call back.
  Exchange(Transport& transport, ScratchPool& scratch, std::vector<Route> routes,
           std::function<void()> on_sent);
  Exchange(const Exchange&) = delete;
  ~Exchange() { drop_below(UINT64_MAX); }

  /// The buffers must stay put until `transfers` is done, or their call is dropped.
  void send(Node to, const FrameId& id, std::span<const std::byte> payload, Transfers& transfers);
  void receive(Node from, const FrameId& id, std::span<std::byte> buffer, Transfers& transfers);

  /// For small messages whose size the receiver does not know.
  void post(Node to, const FrameId& id, std::string payload);
  std::optional<std::string> take(Node from, const FrameId& id);

  void grant(Node to, std::uint64_t call, std::uint32_t slices);
  bool has_credit(Node to, std::uint64_t call, std::uint32_t slice) const;

  /// Forgets the calls below `call`, and ignores their frames from now on.
  void retire_below(std::uint64_t call);
  /// The same for calls that did not run to their end, whose sends must be taken back too.
  void drop_below(std::uint64_t call);

  /// As in FrameSink.
  std::byte* landing(Node from, const FrameHeader& header);
  void landed(Node from, const FrameHeader& header);

 private:
  friend class Transfers;
  using Key = std::tuple<std::uint64_t, Node, FrameKind, std::uint32_t, std::uint32_t>;

  /// A frame, its receive, or both.
  struct Meeting {
    Transfers* receiver = nullptr;
    std::span<std::byte> buffer;
    /// Holds a frame that began to arrive before its receive, or that does not fit it.
    ScratchPool::Loan early;
    std::size_t early_bytes = 0;
    bool arrived = false;
  };
  using Meetings = std::map<Key, Meeting>;

  static Key key_of(Node node, const auto& frame) {
    return {frame.call, node, frame.kind, frame.slice, frame.tag};
  }
  FrameHeader header_for(Node to, const FrameId& id, std::size_t bytes) const;
  void settle(Meetings::iterator place);

  Transport& transport_;
  ScratchPool& scratch_;
  const std::vector<Route> routes_;
  std::function<void()> on_sent_;
  std::uint64_t floor_ = 0;
  Meetings meetings_;
  std::map<std::pair<std::uint64_t, Node>, std::uint32_t> credits_;
};

}  // namespace huddle::daemon
