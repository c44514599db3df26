// How a group joins. Whatever can fail for want of a resource comes before the start, so that a
// join succeeds on all ranks or on none:
//
// 1. A node's ranks attach. Once all have, it makes the board and hands it to them.
// 2. Each rank maps the board. Once all have, the node tells node 0 that it is ready.
// 3. With eager links, node 0 has all nodes open them and say again that they are ready.
// 4. Node 0 tells all nodes to start, and they tell their ranks.
//
// An heir has no node 0 to rely on, so each of its nodes tells all the others that it is ready.
#include <algorithm>

#include <huddle/huddle.h>

#include "daemon/groups/group.h"
#include "daemon/runtime/log.h"

namespace huddle::daemon {
namespace {

using namespace std::chrono_literals;

}  // namespace

void Group::attach(Member& member, Rank rank, uid_t user, const shm::Attached& answer) {
  if (user != account_.user()) {
    throw StatusError(HUDDLE_ERROR_ARGUMENT, "the group belongs to another user");
  }
  if (failure_) throw StatusError(failure_->cause);
  const auto place = std::find_if(occupants_.begin(), occupants_.end(), [&](const LocalRank& it) {
    return it.rank == rank && it.member == nullptr && !session_;
  });
  if (place == occupants_.end()) {
    throw StatusError(HUDDLE_ERROR_ARGUMENT,
                      concat("rank ", rank, " has no free place on this node"));
  }
  place->member = &member;
  member.belongs_to(this);
  member.reply(answer, {});
  if (std::ranges::all_of(occupants_, &LocalRank::member)) open_session();
}

void Group::open_session() {
  guarded([this] {
    session_.emplace(services_, roster_, self_, occupants_, account_, share(), *routes_, *stats_,
                     [this] { owner_.wake(*this); });
    session_->hand_out_control_segment(id_, services_.timeouts);
  });
}

void Group::note_control_segment_mapped(const Member& member) {
  LocalRank* occupant = find_occupant(member);
  if (stage_ != Stage::kJoining || !session_ || occupant == nullptr ||
      std::exchange(occupant->has_control_segment, true)) {
    return;
  }
  if (std::ranges::all_of(occupants_, &LocalRank::has_control_segment)) say_ready();
}

void Group::say_ready() {
  if (is_heir_) {
    tell_all(Ready{});
  } else if (self_ != kLead) {
    registration_->send(kLead, Ready{});
  }
  on(self_, Ready{});
}

void Group::on(Node from, const Ready& /*ready*/) {
  // The node attached too late to hear this when it was first said.
  if (stage_ == Stage::kEnded && failure_) {
    registration_->send(from, Ended{0, failure_->cause, had_started_});
  }
  if (stage_ >= Stage::kRunning) return;
  ready_[index(from)] = true;
  if (std::find(ready_.begin(), ready_.end(), false) != ready_.end()) return;
  if (is_heir_) return start();
  if (stage_ == Stage::kJoining && (roster_.flags & HUDDLE_JOIN_EAGER_LINKS) != 0) {
    tell_all(OpenLinks{});
    return on(self_, OpenLinks{});
  }
  tell_all(Start{});
  start();
}

void Group::on(Node /*from*/, const OpenLinks& /*open_links*/) {
  if (stage_ != Stage::kJoining || !session_) return;
  stage_ = Stage::kLinking;
  ready_.assign(ready_.size(), false);
  link_opened();
}

void Group::link_opened() {
  if (stage_ != Stage::kLinking || ready_[index(self_)]) return;
  bool all_open = true;
  for (std::size_t i = 0; i < ready_.size(); ++i) {
    if (static_cast<Node>(i) != self_) all_open &= registration_->open_link(static_cast<Node>(i));
  }
  if (all_open) say_ready();
}

void Group::on(Node /*from*/, const Start& /*start*/) { start(); }

void Group::start() {
  if (stage_ >= Stage::kRunning || !session_) return;
  stage_ = Stage::kRunning;
  had_started_ = true;
  join_overdue_.set(kNever);
  owner_.wake(*this);
  for (const LocalRank& occupant : occupants_) {
    if (occupant.member != nullptr) occupant.member->reply(shm::Joined{}, {});
  }
  log::info("group ", quote(roster_.name), " started: ", roster_.ranks.size(), " ranks on ",
            roster_.nodes.size(), " nodes, ", occupants_.size(), " here");
}

void Group::withdraw(StatusError cause) {
  if (stage_ >= Stage::kRunning || is_heir_ || self_ == kLead || !ready_[index(self_)]) {
    return fail(std::move(cause));
  }
  awaits_lead_ = true;
  doom(failure_, {0, std::move(cause)});
  registration_->send(kLead, Withdrawal{failure_->cause});
}

void Group::on(Node /*from*/, const Withdrawal& withdrawal) {
  if (stage_ < Stage::kRunning) fail(withdrawal.cause);
}

void Group::refuse(StatusError cause) {
  is_refused_ = true;
  fail(std::move(cause));
}

void Group::on_join_overdue() {
  if (stage_ == Stage::kEnded) return retire_if_unused();
  if (stage_ == Stage::kLinking) {
    return fail(
        timeout_error(join_timeout_ms_, "the links to the other nodes have not opened", kNobody));
  }

  std::vector<Rank> absent;
  for (const LocalRank& occupant : occupants_) {
    if (session_ ? !occupant.has_control_segment : occupant.member == nullptr) {
      absent.push_back(occupant.rank);
    }
  }
  // A node that misses a rank of its own knows best, and node 0 next best, so they speak first.
  if (absent.empty() && !std::exchange(join_extended_, true)) {
    return join_overdue_.set_after(self_ == kLead ? 500ms : 1000ms);
  }
  std::string doubt;
  if (absent.empty()) {
    const auto late = static_cast<Node>(std::ranges::find(ready_, false) - ready_.begin());
    absent = roster_.ranks_on(late);
    if (late != self_ && registration_->link_to(late).is_one_way()) {
      // Node 0 knows a group before any other does, and so it has been calling.
      if (late == kLead) {
        return fail(blame_node(self_, HUDDLE_ERROR_TIMEOUT,
                               "cannot be reached: the daemon can call rank 0's, but no call has "
                               "come in. Open its ports in the firewall"));
      }
      doubt =
          ", or a firewall keeps callers out of this node: the daemon there takes calls, but none "
          "has come from it";
    }
    // Or the next shrink would bring the same nodes together again.
    for (std::size_t node = 0; is_heir_ && node < ready_.size(); ++node) {
      if (!ready_[node]) exclude_node(static_cast<Node>(node));
    }
  }
  fail(timeout_error(join_timeout_ms_, roster_.describe(absent) + " did not finish joining" + doubt,
                     static_cast<std::int32_t>(absent.front())));
}

}  // namespace huddle::daemon
