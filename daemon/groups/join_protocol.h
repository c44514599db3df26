#pragma once

#include <functional>
#include <vector>

#include "daemon/groups/shrink_protocol.h"

namespace huddle::daemon {

/// Brings all nodes of a group to its start together. Whatever can fail for lack of a resource
/// comes before the start, so that a join succeeds on all ranks or on none:
///
/// 1. A node's ranks attach. Once all have, it creates the control segment and hands it to them.
/// 2. Each rank maps the segment. Once all have, the node tells node 0 that it is ready.
/// 3. With eager links, node 0 has all nodes open their links and say again that they are ready.
/// 4. Node 0 tells all nodes to start, and they tell their ranks.
///
/// A shrink's successor must not rely on node 0, which may die too. So each of its nodes tells all
/// the others that it is ready, and starts when it has heard that from all.
class JoinProtocol {
 public:
  /// The timeout runs from now. Every rank was alive a moment ago, so the join waits out a long
  /// timeout only for a silent node. `start_group` is called when all nodes are ready, and must
  /// `stop` this.
  JoinProtocol(EventLoop& loop, const Membership& membership, FailureState& failure,
               ShrinkProtocol& shrink, std::int64_t timeout_ms, std::function<void()> start_group);

  void mark_as_successor() { is_successor_ = true; }
  /// The group has started or ended.
  void stop();

  void on_control_segment_created() { step_ = Step::kMapping; }
  void on_control_segment_mapped(std::size_t local_rank);
  void on_link_opened();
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

  void send_ready();
  void wait_for(Duration length);
  void on_timeout();
  bool is_held_up_by_silence() const;
  /// This node's ranks that have not done their part of the current step.
  std::vector<Rank> absent_ranks() const;

  EventLoop& loop_;
  const Membership& membership_;
  const Node self_;
  FailureState& failure_;
  ShrinkProtocol& shrink_;
  /// When the whole timeout ends, in the event loop's running time.
  const Time limit_;
  /// How long the join has been allowed so far.
  std::int64_t timeout_ms_;
  const std::function<void()> start_group_;

  Step step_ = Step::kAttaching;
  bool is_successor_ = false;
  /// By local rank.
  std::vector<bool> has_mapped_;
  /// By node. Only node 0 hears from the others, unless the group is a successor.
  std::vector<bool> is_ready_;
  std::optional<Countdown> deadline_;
  bool was_held_up_ = false;
  bool is_deadline_extended_ = false;
};

}  // namespace huddle::daemon
