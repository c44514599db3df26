// How the survivors of a failed group become a new one, its heir.
#include <algorithm>

#include <huddle/huddle.h>

#include "base/codec.h"
#include "daemon/groups/group.h"
#include "daemon/keys/route_token.h"
#include "daemon/runtime/log.h"

namespace huddle::daemon {
namespace {

/// For a rank that has already kept the group waiting for a whole timeout.
constexpr std::chrono::seconds kSuspectsGrace{3};

Rank rank_among(const std::vector<Rank>& survivors, Rank old) {
  return static_cast<Rank>(std::ranges::lower_bound(survivors, old) - survivors.begin());
}

}  // namespace

void Group::shrink(Member& member, const shm::Shrink& request, uid_t user) {
  const auto place = std::find_if(occupants_.begin(), occupants_.end(),
                                  [&](const LocalRank& it) { return it.rank == request.rank; });
  if (user != account_.user() || place == occupants_.end() || place->member == nullptr ||
      place->candidate != nullptr || !had_started_) {
    throw StatusError(HUDDLE_ERROR_ARGUMENT,
                      "the group has no such rank here, or it has asked already");
  }
  if (census_.is_over() || census_.is_out(request.rank)) throw left_out(request.rank);
  fail(roster_.blame({request.rank}, HUDDLE_ERROR_ABORTED, "is shrinking the group"));
  place->candidate = &member;
  member.belongs_to(this);
  begin_census(request.timeout_ms);
  advance_shrink();
}

void Group::refuse_shrink(const Member& member, const StatusError& obstacle) {
  const LocalRank* occupant = find_occupant(member);
  if (occupant == nullptr || !had_started_ || census_.is_out(occupant->rank)) return;
  const StatusError cause = roster_.blame({occupant->rank}, obstacle.status, obstacle.message);
  fail(cause);
  begin_census(0);
  census_.refuse(cause);
  advance_shrink();
}

StatusError Group::left_out(Rank rank) const {
  if (census_.refusal()) return *census_.refusal();
  return roster_.blame({rank}, HUDDLE_ERROR_RANK_LOST,
                       "is not among the survivors: it came too late, has shrunk this group "
                       "before, or its node could not be reached");
}

void Group::on(Node from, const ShrinkVote& headcount) {
  if (!had_started_) return registration_->send(from, UnknownGroup{});
  if (heir_id_ && headcount.refusal && !census_.is_out(from)) {
    // The sender has agreed on the survivors, but could not make their group.
    if (Group* heir = owner_.find(*heir_id_)) heir->refuse(*headcount.refusal);
  }
  begin_census(headcount.timeout_ms);
  census_.merge(from, headcount);
  advance_shrink();
}

void Group::on(Node from, const Excluded& excluded) {
  for (const Rank rank : excluded.ranks) {
    if (!is_on(from, rank)) continue;
    census_.exclude(rank);
    excluded_elsewhere_.insert(rank);
  }
  for (const Rank rank : excluded.dead) {
    if (is_on(from, rank)) dead_.insert(rank);
  }
  advance_shrink();
  tell_heir_of_exclusions();
}

// A rank that is lost after its node has voted may be among the survivors, and its node may be gone
// before it could say so in the heir.
void Group::tell_heir_of_exclusions() {
  Group* heir = heir_id_ ? owner_.find(*heir_id_) : nullptr;
  if (heir == nullptr) return;
  const std::vector<Rank> survivors = census_.survivors();
  tell_heir_of_deaths(*heir, survivors);
  for (const Rank rank : std::exchange(excluded_elsewhere_, {})) {
    if (!census_.is_out(rank)) heir->census_.exclude(rank_among(survivors, rank));
  }
  heir->advance_shrink();
}

void Group::tell_heir_of_deaths(Group& heir, const std::vector<Rank>& survivors) const {
  for (const Rank rank : dead_) {
    if (!census_.is_out(rank)) heir.dead_.insert(rank_among(survivors, rank));
  }
}

std::vector<Rank> Group::dead_among(std::vector<Rank> ranks) const {
  std::erase_if(ranks, [this](Rank rank) { return !dead_.contains(rank); });
  return ranks;
}

StatusError Group::blame_dropouts(const std::vector<Rank>& ranks) const {
  const std::vector<Rank> dead = dead_among(ranks);
  return dead.empty() ? roster_.blame(ranks, HUDDLE_ERROR_RANK_LOST, "dropped out of the shrink")
                      : roster_.blame(dead, HUDDLE_ERROR_RANK_LOST, "died");
}

void Group::on(Node from, const UnknownGroup& /*unknown*/) {
  if (stage_ < Stage::kRunning && is_heir_) {
    // A node makes no heir if its ranks have all gone since it gave its last headcount.
    fail(blame_dropouts(roster_.ranks_on(from)));
  } else if (stage_ < Stage::kRunning && from == kLead) {
    fail(roster_.blame(roster_.ranks_on(from), HUDDLE_ERROR_RANK_LOST, "did not finish joining"));
  }
  if (had_started_) exclude_node(from);
}

void Group::exclude_node(Node node) {
  census_.exclude(node);
  advance_shrink();
}

void Group::node_died(Node node, Duration silence) {
  census_.note_death(node, silence);
  advance_shrink();
}

void Group::begin_census(std::int64_t timeout_ms) {
  if (census_began_ != kNever) return;
  census_timeout_ms_ = timeout_ms;
  census_began_ = Clock::now();
}

Time Group::exclude_absent_ranks(Time now) {
  const bool timed_out = failure_ && failure_->cause.status == HUDDLE_ERROR_TIMEOUT;
  Time next = kNever;
  bool is_settled = true;
  for (const LocalRank& occupant : occupants_) {
    if (occupant.candidate != nullptr || census_.is_out(occupant.rank)) continue;
    Time deadline = deadline_after(census_began_, census_timeout_ms_);
    if (timed_out && (occupant.is_suspect || Rank{failure_->cause.culprit} == occupant.rank)) {
      deadline = std::min(deadline, census_began_ + kSuspectsGrace);
    }
    if (deadline <= now) {
      census_.exclude(occupant.rank);
    } else {
      is_settled = false;
      next = std::min(next, deadline);
    }
  }
  if (is_settled) census_.settle();
  return next;
}

void Group::advance_shrink() {
  const Time now = Clock::now();
  const bool has_begun = census_began_ != kNever;
  const Time next_absence = has_begun ? exclude_absent_ranks(now) : kNever;
  // At once, even before a shrink: this node may be gone by the time that one begins.
  if (const std::vector<Rank> ranks = census_.take_own_exclusions(); !ranks.empty()) {
    tell_all(Excluded{ranks, dead_among(ranks)});
  }
  if (!has_begun) return;

  std::optional<ShrinkVote> update = census_.take_update(now);
  census_overdue_.set(census_.is_over() ? kNever : std::min(next_absence, census_.next_update()));
  if (!update) return;
  update->timeout_ms = census_timeout_ms_;
  if (census_.is_over()) return bequeath(std::move(*update));
  tell_all(*update);
}

void Group::bequeath(ShrinkVote last) {
  std::vector<LocalRank> heirs;
  const std::vector<Rank> survivors = census_.survivors();
  const shm::Shrunk outcome{survivors};
  Group* heir = nullptr;
  const auto wants_heir = [&](const LocalRank& it) { return !census_.is_out(it.rank); };
  if (!last.refusal && std::ranges::any_of(occupants_, wants_heir)) {
    try {
      heir = &owner_.create(
          roster_.subset(survivors, derive(id_, "heir", encode(survivors)), roster_.name), account_,
          services_.timeouts.timeout.count());
      heir_id_ = heir->id();
    } catch (const StatusError& error) {
      last.refusal =
          roster_.blame(roster_.ranks_on(self_), error.status, "cannot go on: " + error.message);
    }
  }
  // Before the heir says anything, so that each node knows of the heir when it hears from it.
  tell_all(last);

  for (LocalRank& occupant : occupants_) {
    Member* candidate = std::exchange(occupant.candidate, nullptr);
    const bool is_heir = heir != nullptr && wants_heir(occupant);
    if (is_heir) heirs.push_back({rank_among(survivors, occupant.rank), candidate});
    if (candidate == nullptr) continue;
    candidate->belongs_to(nullptr);
    candidate->reply(is_heir ? shm::Reply(outcome) : last.refusal.value_or(left_out(occupant.rank)),
                     {});
  }
  retire_if_unused();
  if (heir == nullptr) return;
  log::info("group ", quote(roster_.name), " shrinks from ", roster_.ranks.size(), " ranks to ",
            survivors.size());
  tell_heir_of_deaths(*heir, survivors);
  heir->inherit(std::move(heirs));
  tell_heir_of_exclusions();
}

// A death does not keep an heir from starting, even if only to fail at once. Its ranks then hold a
// group that they can shrink again, which they would not if its join failed.
void Group::inherit(std::vector<LocalRank> heirs) {
  is_heir_ = true;
  occupants_ = std::move(heirs);
  for (const LocalRank& occupant : occupants_) {
    if (occupant.member != nullptr) occupant.member->belongs_to(this);
  }
  open_session();
  for (const LocalRank& occupant : occupants_) {
    if (occupant.member != nullptr) continue;
    fail(blame_dropouts({occupant.rank}));
    census_.exclude(occupant.rank);
  }
  advance_shrink();
}

}  // namespace huddle::daemon
