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

/// Counts the unfinished transfers of one owner, such as a round.
class Transfers final : public SendWaiter {
 public:
  explicit Transfers(Routes& routes) : routes_(routes) {}
  Transfers(const Transfers&) = delete;
  ~Transfers() { abandon(); }

  bool done() const { return pending_ == 0 && uncommitted_.empty(); }
  /// Takes back the sends. Receives must be retired from the exchange before it is next used.
  void abandon();
  /// Lends the payload until the transport has taken it.
  void send(Node to, const FrameId& id, std::span<const std::byte> payload);
  /// For a payload in a rank's own buffer. A rank that has given up on a frozen daemon may refill
  /// that while the frame is leaving, and no other node may build a result from it. So a small
  /// payload is copied now, and a large one counts only once it is sealed.
  void send_from_rank(Node to, const FrameId& id, std::span<const std::byte> payload);
  /// Seals the frames, if they have all left, and reports whether it did. The caller has checked,
  /// since the transport last wrote, that no rank has quit.
  bool commit();
  std::size_t pending() const { return pending_; }

 private:
  friend class FrameMatcher;

  void add();
  void add_send(Node to);
  void sent() override;

  Routes& routes_;
  std::size_t pending_ = 0;
  std::size_t sending_ = 0;
  std::vector<Node> receivers_;
  std::vector<std::pair<Node, FrameId>> uncommitted_;
};

/// One group's traffic with its other nodes. It pairs arriving frames with receives. A frame goes
/// straight into its buffer if the receive came first, and otherwise waits here. Credits and the
/// window bound how many do, and if a peer ignores those, the user's quota does.
class FrameMatcher {
 public:
  /// The slices of a call that may be sent before the receiver has granted any.
  static constexpr std::uint32_t kInitialCredit = 8;

  FrameMatcher(Routes& routes, ScratchPool& scratch, Account& account)
      : routes_(routes), scratch_(scratch), account_(account) {}
  FrameMatcher(const FrameMatcher&) = delete;

  Routes& routes() const { return routes_; }
  Account& account() const { return account_; }

  /// The buffer must stay put until `transfers` is done, or the call is retired.
  void receive(Node from, const FrameId& id, std::span<std::byte> buffer, Transfers& transfers);

  /// For a message that was posted, whose size the receiver does not know.
  std::optional<std::string> take(Node from, const FrameId& id);

  void grant(Node to, std::uint64_t call, std::uint32_t slices);
  bool has_credit(Node to, std::uint64_t call, std::uint32_t slice) const;

  /// Forgets the calls below `call`, and ignores their frames from now on.
  void retire_below(std::uint64_t call);

  /// As in FrameSink. They throw what should fail the group.
  std::byte* recv_buffer(Node from, const FrameHeader& header);
  void on_recv(Node from, const FrameHeader& header);

 private:
  using Key = std::tuple<std::uint64_t, Node, FrameKind, std::uint32_t, std::uint32_t>;

  /// A frame, its receive, or both.
  struct MatchEntry {
    Transfers* transfers = nullptr;
    std::span<std::byte> buffer;
    /// Holds a frame that began to arrive before its receive, or that does not fit it.
    ScratchPool::Lease unexpected;
    std::size_t unexpected_bytes = 0;
    Charge charge;
    bool arrived = false;
  };
  using MatchTable = std::map<Key, MatchEntry>;

  static Key key_of(Node node, const auto& frame) {
    const bool is_data =
        frame.kind == FrameKind::kUncommittedData || frame.kind == FrameKind::kCommit;
    return {frame.call, node, is_data ? FrameKind::kData : frame.kind, frame.slice, frame.tag};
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
