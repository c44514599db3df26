// How a group ends: by its ranks leaving, which closes its collectives, or by a failure.
#include <algorithm>

#include "daemon/groups/group.h"
#include "daemon/runtime/log.h"

namespace huddle::daemon {
namespace {

/// A rank may die just after its last receive. The sender's receipt is then on the link, and the
/// news of the death on another connection.
constexpr std::chrono::milliseconds kReceiptGrace{100};
/// How long a group that never ran stays, to give the cause to ranks that are still arriving.
constexpr std::chrono::seconds kLateArrivals{5};
constexpr std::size_t kLongestCause = 4096;

}  // namespace

void Group::depart(const Member& member, const std::optional<shm::Leave>& leave) {
  for (LocalRank& occupant : occupants_) {
    if (occupant.candidate != &member) continue;
    occupant.candidate = nullptr;
    if (!leave) dead_.insert(occupant.rank);
    census_.exclude(occupant.rank);
    advance_shrink();
    return retire_if_unused();
  }
  // What the rank posted last may be a better cause, such as an abort.
  poll(Clock::now());
  LocalRank* const place = find_occupant(member);
  place->member = nullptr;
  if (!leave) dead_.insert(place->rank);
  const auto local_rank = static_cast<std::size_t>(place - occupants_.data());
  if (session_) session_->mark_dropped(local_rank);
  std::string manner = !leave ? "died" : leave->by_exiting ? "exited" : "has left the group";
  if (stage_ == Stage::kRunning) {
    const auto rejection = session_->pending_rejection(local_rank);
    if (rejection) manner += ", after " + rejection->message;
  }
  const StatusError cause = roster_.blame({place->rank}, HUDDLE_ERROR_RANK_LOST, manner);

  if (leave && leave->cause) {
    const StatusError& own = *leave->cause;
    // A rank that is lost leaves an heir to be shrunk again, as one that dies does.
    is_refused_ |= own.status != HUDDLE_ERROR_RANK_LOST;
    withdraw(own.culprit == kNobody ? roster_.blame({place->rank}, own.status, own.message) : own);
  } else if (leave && stage_ == Stage::kRunning && !failure_) {
    Left left{place->rank, completed(), session_->collectives_failed() ? closure_->cause : cause};
    for (std::size_t i = 0; i < roster_.nodes.size(); ++i) {
      const auto node = static_cast<Node>(i);
      if (node == self_) continue;
      left.also_on_link = session_->p2p().send_rank_left(node, left.rank);
      registration_->send(node, left);
    }
    left.also_on_link = false;
    on(self_, left);
    // The other nodes need no second message.
    census_.take_own_exclusions();
  } else {
    withdraw(cause);
  }
  if (place->candidate == nullptr) census_.exclude(place->rank);
  advance_shrink();
  retire_if_unused();
}

void Group::on(Node from, const Left& left) {
  // The rank could not have left unless the join had succeeded.
  start();
  if (!is_on(from, left.rank)) return;
  has_left_[index(left.rank)] = true;
  census_.exclude(left.rank);
  if (from != self_) advance_shrink();
  if (stage_ == Stage::kEnded || !session_ || remaining_[index(from)] == 0) return;
  --remaining_[index(from)];
  if (!left.also_on_link) session_->p2p().forget(left.rank);
  owner_.wake(*this);
  doom(closure_, {left.completed, left.cause});
  if (stage_ == Stage::kRunning && remaining_[index(self_)] == 0) {
    log::info("group ", quote(roster_.name), " ended after ", completed(), " collectives");
    session_->fail(closure_->cause);
    stats_->close(nullptr);
    end();
  }
}

void Group::on(Node from, const Ended& ended) {
  remaining_[index(from)] = 0;
  if (ended.started) start();
  if (!ended.started) {
    is_refused_ = true;
    awaits_lead_ = false;
    // They never had the group, and so cannot shrink it.
    for (const Rank rank : roster_.ranks_on(from)) census_.exclude(rank);
  }
  if (std::ranges::count(ended.given_up, self_) != 0) census_.contest(from, ended.given_up);
  advance_shrink();
  if (ended.collectives_error) doom(closure_, {ended.completed, *ended.collectives_error});
  if (stage_ == Stage::kRunning && !failure_ && session_->p2p().has_pending_sends()) {
    receipts_overdue_.set_after(kReceiptGrace);
  }
  doom(failure_, {ended.completed, ended.cause});
}

void Group::stop() {
  fail(blame_node(self_, HUDDLE_ERROR_DAEMON_LOST, "cannot go on: the daemon was stopped"));
}

void Group::drain() {
  if (stage_ != Stage::kRunning) return stop();
  draining_since_ = Clock::now();
  owner_.wake(*this);
  poll(draining_since_);
}

bool Group::depends_on(Node node) const {
  if (census_began_ != kNever) return !census_.is_over() && !census_.is_out(node);
  if (stage_ == Stage::kJoining) return is_heir_;
  return stage_ == Stage::kRunning && remaining_[index(node)] != 0;
}

void Group::node_lost(Node node, const std::string& reason, bool frames_lost) {
  exclude_node(node);
  if (remaining_[index(node)] == 0 && !frames_lost) {
    // Farewells that have not come by now never will.
    poll(Clock::now());
    if (stage_ != Stage::kRunning || failure_) return;
    for (const Rank rank : roster_.ranks_on(node)) session_->p2p().forget(rank);
    return owner_.wake(*this);
  }
  StatusError cause = blame_node(node, HUDDLE_ERROR_DAEMON_LOST, "cannot be reached: " + reason);
  node == kLead ? fail(std::move(cause)) : withdraw(std::move(cause));
}

void Group::cut_off(const std::string& reason) { node_lost(self_, reason, /*frames_lost=*/true); }

StatusError Group::blame_node(Node node, huddle_status status, std::string_view fate) const {
  std::vector<Rank> ranks = roster_.ranks_on(node);
  const auto has_left = [this](Rank rank) { return has_left_[index(rank)]; };
  if (!std::ranges::all_of(ranks, has_left)) std::erase_if(ranks, has_left);
  return roster_.blame(ranks, status, fate);
}

void Group::fail(StatusError cause) {
  receipts_overdue_.set(kNever);
  awaits_lead_ = false;
  doom(failure_, {completed(), std::move(cause)});
}

void Group::doom(std::optional<Fate>& known, Fate fate) {
  if (stage_ == Stage::kEnded) return;
  if (is_heir_ && !is_refused_) start();
  if (!is_failure(fate.cause.status)) fate.cause.status = HUDDLE_ERROR_SYSTEM;
  // It may be another node's, and goes on to the rest, which take only so much.
  fate.cause.message.resize(std::min(fate.cause.message.size(), kLongestCause));
  // Of two causes for the same call, the first is the root: ranks leave because of it.
  if (!known || fate.completed < known->completed) known = std::move(fate);
  meet_fate();
}

void Group::meet_fate() {
  if (stage_ == Stage::kEnded) return;
  if (stage_ != Stage::kRunning) {
    if (failure_ && !awaits_lead_) end_in_failure();
    return;
  }
  const auto is_due = [this](const std::optional<Fate>& fate) {
    return fate && (completed() >= fate->completed || session_->collectives_failed());
  };
  if (is_due(closure_)) session_->fail_collectives(closure_->cause);
  if (is_due(failure_) && receipts_overdue_.when() == kNever) end_in_failure();
}

void Group::end_in_failure() {
  const StatusError& cause = failure_->cause;
  Ended ended{completed(), cause, had_started_};
  if (closure_ && session_ && session_->collectives_failed())
    ended.collectives_error = closure_->cause;
  for (std::size_t node = 0; node < roster_.nodes.size(); ++node) {
    if (census_.is_out(static_cast<Node>(node))) ended.given_up.push_back(static_cast<Node>(node));
  }
  tell_all(ended);
  log::warn(roster_.explain(cause, "group " + quote(roster_.name)).message);
  services_.metrics.count_error(status_name(cause.status));
  const StatusError with_legend = shm::with_global_ranks(cause, roster_.global_ranks);
  stats_->close(&with_legend);

  if (stage_ == Stage::kRunning) {
    session_->fail(cause);
  } else {
    session_.reset();
    for (const LocalRank& occupant : occupants_) {
      if (occupant.member != nullptr) occupant.member->reply(cause, {});
    }
  }
  end();
}

void Group::end() {
  if (std::exchange(stage_, Stage::kEnded) != Stage::kRunning)
    join_overdue_.set_after(kLateArrivals);
  inquiry_.reset();
  for (Timer* timer : {&inquiry_overdue_, &call_overdue_, &receipts_overdue_}) timer->set(kNever);
  retire_if_unused();
}

void Group::retire_if_unused() {
  const auto is_gone = [](const LocalRank& occupant) {
    return occupant.member == nullptr && occupant.candidate == nullptr;
  };
  if (stage_ == Stage::kEnded && join_overdue_.when() == kNever &&
      std::all_of(occupants_.begin(), occupants_.end(), is_gone)) {
    owner_.retire(*this);
  }
}

}  // namespace huddle::daemon
