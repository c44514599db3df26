#include "daemon/groups/join_protocol.h"

#include <algorithm>

#include <huddle/huddle.h>

namespace huddle::daemon {
namespace {

using namespace std::chrono_literals;

/// How long a join goes on without progress. One that has taken longer gets as long again.
constexpr Duration kLeastPatience = 60s;
constexpr Duration kExtension = 5s;
constexpr std::size_t kLinksOpeningAtOnce = 32;

bool all_set(const std::vector<bool>& flags) { return std::ranges::count(flags, false) == 0; }

}  // namespace

JoinProtocol::JoinProtocol(EventLoop& loop, Membership& membership, FailureState& failure,
                           ShrinkProtocol& shrink, std::int64_t timeout_ms,
                           std::function<void()> start_group)
    : loop_(loop),
      membership_(membership),
      self_(membership.self()),
      failure_(failure),
      shrink_(shrink),
      tree_(Tree::binomial(membership.position(), kCoordinator)),
      timeout_ms_(timeout_ms),
      began_(loop.running_time()),
      limit_(deadline_after(began_, timeout_ms)),
      start_group_(std::move(start_group)),
      has_mapped_(membership.own_ranks().size()) {
  wait_for(std::min(kLeastPatience, limit_ - began_));
}

void JoinProtocol::wait_for(Duration length) {
  deadline_.emplace(loop_, length, [this] { on_timeout(); });
}

bool JoinProtocol::depends_on(Node node) const {
  return is_successor_ || !membership_.network().is_one_way(node);
}

void JoinProtocol::stop() {
  step_ = Step::kOver;
  deadline_.reset();
}

void JoinProtocol::on_control_segment_mapped(std::size_t local_rank) {
  if (step_ != Step::kMapping || has_mapped_[local_rank]) return;
  has_mapped_[local_rank] = true;
  note_progress();
  pass_on_readiness();
}

void JoinProtocol::pass_on_readiness() {
  const bool is_linking = step_ == Step::kLinking;
  const bool is_ready = is_linking ? linked_ == membership_.roster().nodes.size()
                                   : step_ == Step::kMapping && all_set(has_mapped_);
  if (!is_ready || has_sent_ready_ || ready_children_.size() < tree_.children.size()) return;
  has_sent_ready_ = true;
  if (tree_.parent) return membership_.send(*tree_.parent, Ready{is_linking});
  if (!is_linking && !is_successor_ &&
      (membership_.roster().flags & HUDDLE_JOIN_EAGER_LINKS) != 0) {
    return on(self_, OpenLinks{});
  }
  start_group_();
}

void JoinProtocol::on(Node from, const Hello& hello) {
  note_progress();
  // The parent may not have had the group when it was first told.
  if (!hello.is_reply && step_ != Step::kOver && has_sent_ready_ && from == tree_.parent) {
    membership_.send(from, Ready{step_ == Step::kLinking});
  }
}

void JoinProtocol::on(Node from, const Ready& ready) {
  if (step_ == Step::kOver || std::ranges::count(tree_.children, from) == 0) return;
  // This shows that the links are to be opened, and may overtake node 0's word.
  if (ready.has_links) on(from, OpenLinks{});
  if (ready.has_links != (step_ == Step::kLinking)) return;
  ready_children_.insert(from);
  note_progress();
  pass_on_readiness();
}

void JoinProtocol::on(Node /*from*/, const OpenLinks& open_links) {
  if (step_ != Step::kMapping) return;
  step_ = Step::kLinking;
  ready_children_.clear();
  has_sent_ready_ = false;
  membership_.announce(open_links);
  on_link_opened();
}

void JoinProtocol::on_link_opened() {
  if (step_ != Step::kLinking) return;
  note_progress();
  const std::size_t nodes = membership_.roster().nodes.size();
  const auto open = [this](std::size_t node) {
    return node == index(self_) || membership_.network().open_link(static_cast<Node>(node));
  };
  while (linked_ < nodes && open(linked_)) ++linked_;
  for (std::size_t node = linked_; node < std::min(linked_ + kLinksOpeningAtOnce, nodes); ++node) {
    open(node);
  }
  pass_on_readiness();
}

void JoinProtocol::withdraw(StatusError cause) {
  if (step_ == Step::kOver || is_successor_ || !has_sent_ready_) {
    return failure_.fail(std::move(cause));
  }
  failure_.fail_when_node_0_answers(std::move(cause));
  on(self_, Withdrawal{*failure_.group_error()});
}

void JoinProtocol::on(Node /*from*/, const Withdrawal& withdrawal) {
  if (step_ == Step::kOver) return;
  if (!has_sent_ready_) return failure_.fail(withdrawal.cause);
  if (!std::exchange(has_withdrawal_, true)) membership_.announce(withdrawal);
}

void JoinProtocol::on(Node from, const UnknownGroup& /*unknown*/) {
  if (step_ == Step::kOver) return;
  const shm::Roster& roster = membership_.roster();
  if (is_successor_) {
    // A node creates no successor if all of its ranks have gone since its last vote.
    failure_.fail(shrink_.blame_dropouts(roster.ranks_on(from)));
  } else if (from == kCoordinator) {
    failure_.fail(
        roster.blame(roster.ranks_on(from), HUDDLE_ERROR_RANK_LOST, "did not finish joining"));
  }
}

std::vector<Rank> JoinProtocol::absent_ranks() const {
  std::vector<Rank> absent;
  for (std::size_t local_rank = 0; local_rank < has_mapped_.size(); ++local_rank) {
    const bool is_done = step_ == Step::kAttaching ? membership_.members()[local_rank] != nullptr
                                                   : has_mapped_[local_rank];
    if (!is_done) absent.push_back(membership_.own_ranks()[local_rank]);
  }
  return absent;
}

bool JoinProtocol::is_held_up_by_silence() const {
  return std::ranges::any_of(membership_.contacts(), [this](Node node) {
    return membership_.network().link_to(node).silence != 0;
  });
}

void JoinProtocol::on_timeout() {
  const Time now = loop_.running_time();
  membership_.reply_to_members(shm::StillJoining{});
  const Time patience_ends =
      std::min(last_progress_ + std::max(kLeastPatience, last_progress_ - began_), limit_);
  if (now < patience_ends) return wait_for(std::min(patience_ends - now, kLeastPatience));
  // A node that has just come back gets one more extension.
  const bool was_held_up = std::exchange(was_held_up_, is_held_up_by_silence());
  const bool has_time = now + kExtension <= limit_;
  if ((was_held_up || was_held_up_) && has_time) return wait_for(kExtension);

  if (const std::vector<Rank> absent = absent_ranks(); !absent.empty()) return fail_for(absent);
  if (step_ == Step::kLinking && linked_ < membership_.roster().nodes.size()) {
    return fail_for({});
  }
  // A node that misses one of its own ranks knows the cause best, and its parent next best. The
  // others wait a little longer, so that they hear that cause first.
  const int extensions = extensions_++;
  if (extensions == 0) return wait_for(has_sent_ready_ ? 1000ms : 500ms);
  if (const auto late = find_late_node(/*may_be_any=*/!has_time && extensions > 1)) {
    return blame(*late);
  }
  wait_for(has_time ? kExtension : has_sent_ready_ ? 1000ms : 500ms);
}

std::optional<Node> JoinProtocol::find_late_node(bool may_be_any) const {
  const auto is_late = [&](Node node) {
    return may_be_any || !membership_.has_heard(node) ||
           membership_.network().link_to(node).silence != 0;
  };
  if (has_sent_ready_) return is_late(*tree_.parent) ? tree_.parent : std::nullopt;
  for (const Node child : tree_.children) {
    if (!ready_children_.contains(child) && is_late(child)) return child;
  }
  return std::nullopt;
}

void JoinProtocol::blame(Node late) {
  const bool is_one_way = membership_.network().is_one_way(late);
  // Node 0 knows a group before any other node does, so it has been trying to connect.
  if (is_one_way && late == kCoordinator) {
    return failure_.fail(
        membership_.blame_node(self_, HUDDLE_ERROR_TIMEOUT,
                               "cannot be reached: the daemon can call rank 0's, but no call "
                               "has come in. Open its ports in the firewall"));
  }
  // Otherwise the next shrink would bring the same nodes together again.
  if (is_successor_) shrink_.exclude_node(late);
  fail_for(membership_.roster().ranks_on(late),
           is_one_way ? ", or a firewall keeps callers out of this node: the daemon there takes "
                        "calls, but none has come from it"
                      : "");
}

void JoinProtocol::fail_for(const std::vector<Rank>& absent, std::string_view other_cause) {
  const Duration waited = std::min(loop_.running_time(), limit_) - began_;
  const std::int64_t waited_ms = began_ + waited == limit_ ? timeout_ms_ : waited / 1s * 1000;
  if (absent.empty()) {
    return failure_.fail(
        timeout_error(waited_ms, "the links to the other nodes have not opened", kNobody));
  }
  failure_.fail(timeout_error(
      waited_ms,
      concat(membership_.roster().describe(absent), " did not finish joining", other_cause),
      static_cast<std::int32_t>(absent.front())));
}

}  // namespace huddle::daemon
