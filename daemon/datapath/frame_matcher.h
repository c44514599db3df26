// Receives the frames of a group's collectives. For the matching of a user's point-to-point sends
// and receives, see daemon/p2p/matcher.h.
#pragma once

#include <map>
#include <optional>
#include <tuple>

#include "daemon/datapath/transfers.h"
#include "daemon/sharing/account.h"

namespace huddle::daemon {

/// Keeps the frames that arrive for one group before the engine has posted their receives, which
/// are called unexpected. Credits and the engine's window bound their number. If a peer ignores
/// those, the user's memory quota is the bound.
class FrameMatcher {
 public:
  /// How many slices of a call a node may send before the receiver has granted it any credit.
  static constexpr std::uint32_t kInitialCredit = 8;

  FrameMatcher(Routes& routes, Account& account) : routes_(routes), account_(account) {}
  FrameMatcher(const FrameMatcher&) = delete;

  Routes& routes() const { return routes_; }
  Account& account() const { return account_; }

  /// Takes the frame from those that are unexpected, or else posts a receive for it.
  void receive(Node from, const FrameId& id, Payload payload, Transfers& transfers,
               std::function<void()> then = {});

  /// Returns a frame's payload if it has arrived. This is for messages whose size the receiver does
  /// not know, and so cannot post a receive for.
  std::optional<ScratchPool::Lease> take(Node from, const FrameId& id);

  /// Allows node `to` to send the first `slices` slices of a call to this node.
  void grant(Node to, std::uint64_t call, std::uint32_t slices);
  /// Whether this node may send the given slice to node `to`.
  bool has_credit(Node to, std::uint64_t call, std::uint32_t slice) const;

  /// Forgets the calls below `call`, and ignores their frames from now on.
  void retire_below(std::uint64_t call);

  /// See FrameSink. If it throws, the caller must fail the group.
  void on_frame(Node from, const FrameHeader& header, ScratchPool::Lease payload);

 private:
  /// The call, the sending node, the kind of frame, the slice and the tag.
  using Key = std::tuple<std::uint64_t, Node, FrameKind, std::uint32_t, std::uint32_t>;

  struct Unexpected {
    ScratchPool::Lease payload;
    Charge charge;
  };

  static Key key_of(Node node, const auto& frame) {
    return {frame.call, node, frame.kind, frame.slice, frame.tag};
  }

  Routes& routes_;
  Account& account_;
  std::uint64_t first_live_call_ = 0;
  std::map<Key, Unexpected> unexpected_;
  std::map<std::pair<std::uint64_t, Node>, std::uint32_t> credits_;
};

}  // namespace huddle::daemon
