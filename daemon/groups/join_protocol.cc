#include "daemon/groups/join_protocol.h"

#include <algorithm>

#include <huddle/huddle.h>

namespace huddle::daemon {
namespace {

using namespace std::chrono_literals;

constexpr std::int64_t kMaxWaitForRanksMs = 60'000;
constexpr std::int64_t kExtensionMs = 5000;

bool all_set(const std::vector<bool>& flags) { return std::ranges::count(flags, false) == 0; }

}  // namespace

JoinProtocol::JoinProtocol(EventLoop& loop, const Membership& membership, FailureState& failure,
                           ShrinkProtocol& shrink, std::int64_t timeout_ms,
                           std::function<void()> start_group)
    : loop_(loop),
      membership_(membership),
      self_(membership.self()),
      failure_(failure),
      shrink_(shrink),
      limit_(deadline_after(loop.running_time(), timeout_ms)),
      timeout_ms_(timeout_ms < 0 ? kMaxWaitForRanksMs : std::min(timeout_ms, kMaxWaitForRanksMs)),
      start_group_(std::move(start_group)),
      has_mapped_(membership.own_ranks().size()),
      is_ready_(membership.roster().nodes.size()) {
  wait_for(std::chrono::milliseconds(timeout_ms_));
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
  if (all_set(has_mapped_)) send_ready();
}

void JoinProtocol::send_ready() {
  if (is_successor_) {
    membership_.send_to_others(Ready{});
  } else if (self_ != kCoordinator) {
    membership_.send(kCoordinator, Ready{});
  }
  on(self_, Ready{});
}

void JoinProtocol::on(Node from, const Ready& /*ready*/) {
  if (step_ == Step::kOver) return;
  is_ready_[index(from)] = true;
  if (!all_set(is_ready_)) return;
  if (is_successor_) return start_group_();
  if (step_ != Step::kLinking && (membership_.roster().flags & HUDDLE_JOIN_EAGER_LINKS) != 0) {
    membership_.send_to_others(OpenLinks{});
    return on(self_, OpenLinks{});
  }
  membership_.send_to_others(Start{});
  start_group_();
}

void JoinProtocol::on(Node /*from*/, const OpenLinks& /*open_links*/) {
  if (step_ != Step::kMapping) return;
  step_ = Step::kLinking;
  is_ready_.assign(is_ready_.size(), false);
  on_link_opened();
}

void JoinProtocol::on_link_opened() {
  if (step_ != Step::kLinking || is_ready_[index(self_)]) return;
  bool all_open = true;
  for (const Node node : membership_.other_nodes())
    all_open &= membership_.network().open_link(node);
  if (all_open) send_ready();
}

void JoinProtocol::withdraw(StatusError cause) {
  if (step_ == Step::kOver || is_successor_ || self_ == kCoordinator || !is_ready_[index(self_)]) {
    return failure_.fail(std::move(cause));
  }
  failure_.fail_when_node_0_answers(std::move(cause));
  membership_.send(kCoordinator, Withdrawal{*failure_.group_error()});
}

void JoinProtocol::on(Node /*from*/, const Withdrawal& withdrawal) {
  if (step_ != Step::kOver) failure_.fail(withdrawal.cause);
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
  return std::ranges::any_of(membership_.other_nodes(), [this](Node node) {
    return membership_.network().link_to(node).silence != 0;
  });
}

void JoinProtocol::on_timeout() {
  // A node that has just come back gets one more extension.
  const bool was_held_up = std::exchange(was_held_up_, is_held_up_by_silence());
  const std::chrono::milliseconds extension(kExtensionMs);
  if ((was_held_up || was_held_up_) && loop_.running_time() + extension <= limit_) {
    timeout_ms_ += kExtensionMs;
    return wait_for(extension);
  }
  if (step_ == Step::kLinking) {
    return failure_.fail(
        timeout_error(timeout_ms_, "the links to the other nodes have not opened", kNobody));
  }

  const shm::Roster& roster = membership_.roster();
  std::vector<Rank> absent = absent_ranks();
  // A node that misses one of its own ranks knows the cause best, and node 0 next best. The others
  // wait a little longer, so that they hear that cause first.
  if (absent.empty() && !std::exchange(is_deadline_extended_, true)) {
    return wait_for(self_ == kCoordinator ? 500ms : 1000ms);
  }
  std::string other_cause;
  if (absent.empty()) {
    const auto late = static_cast<Node>(std::ranges::find(is_ready_, false) - is_ready_.begin());
    absent = roster.ranks_on(late);
    if (late != self_ && membership_.network().is_one_way(late)) {
      // Node 0 knows a group before any other node does, so it has been trying to connect.
      if (late == kCoordinator) {
        return failure_.fail(
            membership_.blame_node(self_, HUDDLE_ERROR_TIMEOUT,
                                   "cannot be reached: the daemon can call rank 0's, but no call "
                                   "has come in. Open its ports in the firewall"));
      }
      other_cause =
          ", or a firewall keeps callers out of this node: the daemon there takes calls, but none "
          "has come from it";
    }
    // Otherwise the next shrink would bring the same nodes together again.
    for (std::size_t node = 0; is_successor_ && node < is_ready_.size(); ++node) {
      if (!is_ready_[node]) shrink_.exclude_node(static_cast<Node>(node));
    }
  }
  failure_.fail(timeout_error(timeout_ms_,
                              roster.describe(absent) + " did not finish joining" + other_cause,
                              static_cast<std::int32_t>(absent.front())));
}

}  // namespace huddle::daemon
