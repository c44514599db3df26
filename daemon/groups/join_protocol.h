#pragma once

#include <functional>
#include <set>
#include <vector>

#include "daemon/groups/shrink_protocol.h"

namespace huddle::daemon {

/// Brings all nodes of a group to its start together. Whatever can fail for lack of a resource
/// comes before the start, so that a join succeeds on all ranks or on none:
///
/// 1. A node's ranks attach. Once all have, it creates the control segment and hands it to them.
/// 2. Each rank maps the segment. Once all have, and the node's children in a binomial tree are
///    ready, it tells its parent that it is ready. Node 0 is the root.
/// 3. With eager links, node 0 has all nodes open their links and say again that they are ready.
/// 4. Node 0 tells all nodes to start, and they tell their ranks.
///
/// A shrink's successor starts even if something fails, so there no node waits for node 0 to
/// decide.
class JoinProtocol {
 public:
  /// The timeout runs from now. Every rank was alive a moment ago, so a long one is waited out only
  /// while the join makes progress, or for a silent node. `start_group` is called when all nodes
  /// are ready, and must `stop` this.
  JoinProtocol(EventLoop& loop, Membership& membership, FailureState& failure,
               ShrinkProtocol& shrink, std::int64_t timeout_ms, std::function<void()> start_group);

  void mark_as_successor() { is_successor_ = true; }
  /// The group has started or ended.
  void stop();

  /// A rank has attached, or a node has been heard from.
  void note_progress() { last_progress_ = loop_.running_time(); }
  void on_control_segment_created() { step_ = Step::kMapping; }
  void on_control_segment_mapped(std::size_t local_rank);
  void on_link_opened();
  void on(Node from, const Hello& hello);
  void on(Node from, const Ready& ready);
  void on(Node from, const OpenLinks& open_links);
  void on(Node from, const Withdrawal& withdrawal);
  void on(Node from, const UnknownGroup& unknown);

  /// Fails the group, at any time in its life. A node that has said that it is ready first lets
  /// node 0 decide whether the join fails or the running group does, because node 0 may already
  /// have told others to start.
  void withdraw(StatusError cause);
  /// Whether the node's silence is the network's or its daemon's fault. Otherwise it may only not
  /// know this node yet, because its ranks have not attached.
  bool depends_on(Node node) const;

  static constexpr Node kCoordinator{0};

 private:
  enum class Step { kAttaching, kMapping, kLinking, kOver };

  /// Tells the parent, or all nodes, if this node and all below it have done the current step.
  void pass_on_readiness();
  void wait_for(Duration length);
  void on_timeout();
  /// The child that is not ready, or else the parent, if it seems to be at fault itself.
  std::optional<Node> find_late_node(bool may_be_any) const;
  void blame(Node late);
  void fail_for(const std::vector<Rank>& absent, std::string_view other_cause = "");
  bool is_held_up_by_silence() const;
  /// This node's ranks that have not done their part of the current step.
  std::vector<Rank> absent_ranks() const;

  EventLoop& loop_;
  Membership& membership_;
  const Node self_;
  FailureState& failure_;
  ShrinkProtocol& shrink_;
  const Tree tree_;
  const std::int64_t timeout_ms_;
  /// These three are in the event loop's running time.
  const Time began_;
  const Time limit_;
  Time last_progress_ = began_;
  const std::function<void()> start_group_;

  Step step_ = Step::kAttaching;
  bool is_successor_ = false;
  /// By local rank.
  std::vector<bool> has_mapped_;
  /// The links to all nodes with lower numbers are open.
  std::size_t linked_ = 0;
  std::set<Node> ready_children_;
  bool has_sent_ready_ = false;
  bool has_withdrawal_ = false;
  std::optional<Countdown> deadline_;
  bool was_held_up_ = false;
  int extensions_ = 0;
};

}  // namespace huddle::daemon
