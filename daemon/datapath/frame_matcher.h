// Sends and receives the frames of a group's collectives. For the matching of a user's
// point-to-point sends and receives, see daemon/p2p/matcher.h.
#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <tuple>
#include <vector>

#include "daemon/datapath/routes.h"
#include "daemon/datapath/scratch.h"
#include "daemon/sharing/account.h"

namespace huddle::daemon {

/// Tracks the unfinished sends and receives of one owner, such as a round of a plan.
class Transfers final : public SendWaiter {
 public:
  explicit Transfers(Routes& routes) : routes_(routes) {}
  Transfers(const Transfers&) = delete;
  ~Transfers() { abandon(); }

  bool done() const { return pending_ == 0; }
  bool is_receiving() const { return pending_ != sending_; }
  /// Withdraws the unfinished sends. If receives are unfinished too, the caller must retire their
  /// call from the FrameMatcher before that is used again.
  void abandon();
  /// Sends without a copy. The payload must stay valid until the transport has released it. See
  /// OutgoingFrame for `is_volatile`.
  void send(Node to, const FrameId& id, std::span<const std::byte> payload,
            bool is_volatile = false);
  std::size_t pending() const { return pending_; }

 private:
  friend class FrameMatcher;

  void add();
  void sent() override;
  bool are_payloads_intact() const override { return !routes_.has_aborted_rank(); }

  Routes& routes_;
  std::size_t pending_ = 0;
  std::size_t sending_ = 0;
  std::vector<Node> receivers_;
};

/// Matches the frames that arrive for one group with the receives that the engine has posted. If
/// the receive was posted first, the frame goes straight into its buffer. Otherwise the frame is
/// unexpected, and waits here in scratch memory. Credits and the engine's window bound the number
/// of unexpected frames. If a peer ignores those, the user's memory quota is the bound.
class FrameMatcher {
 public:
  /// How many slices of a call a node may send before the receiver has granted it any credit.
  static constexpr std::uint32_t kInitialCredit = 8;

  FrameMatcher(Routes& routes, ScratchPool& scratch, Account& account)
      : routes_(routes), scratch_(scratch), account_(account) {}
  FrameMatcher(const FrameMatcher&) = delete;

  Routes& routes() const { return routes_; }
  Account& account() const { return account_; }

  /// Posts a receive. The buffer must stay valid until `transfers` is done or the call is retired.
  void receive(Node from, const FrameId& id, std::span<std::byte> buffer, Transfers& transfers);

  /// Returns a frame's payload if it has arrived. This is for messages whose size the receiver does
  /// not know, and so cannot post a receive for.
  std::optional<std::string> take(Node from, const FrameId& id);

  /// Allows node `to` to send the first `slices` slices of a call to this node.
  void grant(Node to, std::uint64_t call, std::uint32_t slices);
  /// Whether this node may send the given slice to node `to`.
  bool has_credit(Node to, std::uint64_t call, std::uint32_t slice) const;

  /// Forgets the calls below `call`, and ignores their frames from now on.
  void retire_below(std::uint64_t call);

  /// These work as in FrameSink. If they throw, the caller must fail the group.
  std::byte* recv_buffer(Node from, const FrameHeader& header);
  void on_recv(Node from, const FrameHeader& header);

 private:
  /// The call, the sending node, the kind of frame, the slice and the tag.
  using Key = std::tuple<std::uint64_t, Node, FrameKind, std::uint32_t, std::uint32_t>;

  /// A posted receive, an unexpected frame, or both.
  struct MatchEntry {
    Transfers* transfers = nullptr;
    std::span<std::byte> buffer;
    /// Holds a frame that began to arrive before its receive was posted, or that has the wrong
    /// size.
    ScratchPool::Lease unexpected;
    std::size_t unexpected_bytes = 0;
    Charge charge;
    bool arrived = false;
  };
  using MatchTable = std::map<Key, MatchEntry>;

  static Key key_of(Node node, const auto& frame) {
    return {frame.call, node, frame.kind, frame.slice, frame.tag};
  }

  void complete_if_matched(MatchTable::iterator found);

  Routes& routes_;
  ScratchPool& scratch_;
  Account& account_;
  std::uint64_t first_live_call_ = 0;
  MatchTable entries_;
  std::map<std::pair<std::uint64_t, Node>, std::uint32_t> credits_;
};

}  // namespace huddle::daemon
