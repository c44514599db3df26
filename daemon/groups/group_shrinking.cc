// How the survivors of a failed group become a new one, its heir.
#include <algorithm>

#include <huddle/huddle.h>

#include "daemon/groups/group.h"
#include "daemon/keys/ticket.h"
#include "daemon/log.h"
#include "shm/codec.h"

namespace huddle::daemon {
namespace {

using shm::Error;

/// For a rank that has already kept the group waiting for a whole timeout.
constexpr std::chrono::seconds kSuspectsGrace{3};

}  // namespace

void Group::shrink(Member& member, const shm::Shrink& request, uid_t user) {
  const auto place = std::find_if(occupants_.begin(), occupants_.end(),
                                  [&](const Occupant& it) { return it.rank == request.rank; });
  if (user != account_.user() || place == occupants_.end() || place->member == nullptr ||
      place->candidate != nullptr || !session_) {
    throw Error(HUDDLE_ERROR_ARGUMENT, "the group has no such rank here, or it has asked already");
  }
  if (census_ && census_->is_over()) throw left_out(request.rank);
  fail(roster_.blame({request.rank}, HUDDLE_ERROR_ABORTED, "is shrinking the group"));
  place->candidate = &member;
  member.belongs_to(this);
  begin_census(request.timeout_ms);
  take_stock();
}

Error Group::left_out(Rank rank) const {
  return roster_.blame({rank}, HUDDLE_ERROR_RANK_LOST,
                       "is not among the survivors: it came too late, has shrunk this group "
                       "before, or its node could not be reached");
}

void Group::on(Node from, const Headcount& headcount) {
  if (!had_started_) return enrolment_->tell(from, Unknown{});
  begin_census(headcount.timeout_ms);
  census_->hear(from, headcount);
  take_stock();
}

void Group::on(Node from, const Unknown& /*unknown*/) {
  if (stage_ == Stage::kJoining && (is_heir_ || from == Node{0})) {
    // A node makes no heir if its ranks have all gone since it gave its last headcount.
    const char* fate = is_heir_ ? "died or gave up during the shrink" : "did not finish joining";
    fail(roster_.blame(roster_.ranks_on(from), HUDDLE_ERROR_RANK_LOST, fate));
  }
  if (had_started_) strike_off(from);
}

void Group::strike_off(Node node) {
  struck_off_[index(node)] = true;
  if (!census_) return;
  census_->exclude(node);
  take_stock();
}

void Group::begin_census(std::int64_t timeout_ms) {
  if (census_) return;
  census_.emplace(roster_, self_);
  census_timeout_ms_ = timeout_ms;
  census_began_ = Clock::now();
  for (std::size_t node = 0; node < struck_off_.size(); ++node) {
    if (struck_off_[node]) census_->exclude(static_cast<Node>(node));
  }
}

void Group::take_stock() {
  if (!census_) return;
  const bool timed_out = failure_ && failure_->cause.status == HUDDLE_ERROR_TIMEOUT;
  const Time now = Clock::now();
  Time next = shm::kNever;
  bool is_settled = true;
  for (const Occupant& occupant : occupants_) {
    if (occupant.candidate != nullptr || census_->is_out(occupant.rank)) continue;
    Time deadline = shm::deadline_after(census_began_, census_timeout_ms_);
    if (timed_out && (occupant.is_suspect || Rank{failure_->cause.culprit} == occupant.rank)) {
      deadline = std::min(deadline, census_began_ + kSuspectsGrace);
    }
    if (occupant.member == nullptr || deadline <= now) {
      census_->exclude(occupant.rank);
    } else {
      is_settled = false;
      next = std::min(next, deadline);
    }
  }
  if (is_settled) census_->settle();

  std::optional<Headcount> news = census_->take_news();
  census_overdue_.set(census_->is_over() ? shm::kNever : next);
  if (!news) return;
  news->timeout_ms = census_timeout_ms_;
  // Before the heir says anything, so that each node knows of the heir when it hears from it.
  tell_all(*news);
  if (census_->is_over()) bequeath();
}

void Group::bequeath() {
  std::vector<Occupant> heirs;
  const std::vector<Rank> survivors = census_->survivors();
  for (Occupant& occupant : occupants_) {
    Member* candidate = std::exchange(occupant.candidate, nullptr);
    if (candidate != nullptr) candidate->belongs_to(nullptr);
    const auto place = std::lower_bound(survivors.begin(), survivors.end(), occupant.rank);
    if (!census_->is_out(occupant.rank)) {
      heirs.push_back({static_cast<Rank>(place - survivors.begin()), candidate});
    } else if (candidate != nullptr) {
      candidate->reply(left_out(occupant.rank), {});
    }
  }
  retire_if_unused();
  if (heirs.empty()) return;

  const auto tell_heirs = [&](const shm::Reply& reply) {
    for (const Occupant& heir : heirs) {
      if (heir.member != nullptr) heir.member->reply(reply, {});
    }
  };
  const shm::Shrunk outcome{survivors, derive(id_, "heir", shm::encode(survivors))};
  log::info("group ", shm::quote(roster_.name), " shrinks from ", roster_.ranks.size(),
            " ranks to ", survivors.size());
  shm::Roster roster = roster_.subset(survivors, outcome.secret, roster_.name);
  Group* heir = nullptr;
  try {
    heir = &owner_.found(std::move(roster), account_, services_.patience.timeout.count());
  } catch (const Error& error) {
    return tell_heirs(error);
  }
  tell_heirs(outcome);
  heir->inherit(std::move(heirs));
}

// An heir always starts, even if only to fail at once. Its ranks then hold a group that they can
// shrink again, which they would not if its join could fail.
void Group::inherit(std::vector<Occupant> heirs) {
  is_heir_ = true;
  occupants_ = std::move(heirs);
  for (const Occupant& occupant : occupants_) {
    if (occupant.member != nullptr) occupant.member->belongs_to(this);
  }
  if (!open_session()) return;
  tell_all(Ready{});
  on(self_, Ready{});
  for (const Occupant& occupant : occupants_) {
    if (occupant.member == nullptr)
      fail(roster_.blame({occupant.rank}, HUDDLE_ERROR_RANK_LOST, "died"));
  }
}

}  // namespace huddle::daemon
