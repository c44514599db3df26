#include "daemon/groups/shrink_protocol.h"

#include <algorithm>

#include <huddle/huddle.h>

#include "base/codec.h"
#include "daemon/keys/route_token.h"
#include "daemon/runtime/log.h"

namespace huddle::daemon {
namespace {

/// A rank that has already kept the group waiting for a whole timeout gets only this long to ask.
constexpr std::chrono::seconds kSuspectGrace{3};

/// Most jobs end on all nodes within this time, and then need no new neighbours.
constexpr std::chrono::milliseconds kRepairDelay{500};

using Departure = News::Departure;

Rank rank_among(const std::vector<Rank>& survivors, Rank old) {
  return static_cast<Rank>(std::ranges::lower_bound(survivors, old) - survivors.begin());
}

}  // namespace

ShrinkProtocol::ShrinkProtocol(EventLoop& loop, Owner& owner, const Token& group_id,
                               Membership& membership, Gossip& gossip, FailureState& failure,
                               const TimeoutDiagnosis& diagnosis)
    : loop_(loop),
      owner_(owner),
      group_id_(group_id),
      membership_(membership),
      gossip_(gossip),
      roster_(membership.roster()),
      failure_(failure),
      diagnosis_(diagnosis),
      agreement_(roster_, membership.self()),
      candidates_(membership.own_ranks().size()),
      next_deadline_(loop, [this] { advance(); }),
      repair_(loop, [this] {
        if (agreement_.is_over()) return;
        members_at_repair_ = agreement_.members();
        membership_.overlay().repair([this](Node node) { return is_out(node); });
        gossip_.greet_new_neighbours();
        advance();
      }) {}

// This node's ranks.

void ShrinkProtocol::accept_request(Rank rank) {
  if (agreement_.is_over() || agreement_.is_out(rank)) throw exclusion_error(rank);
  failure_.fail(roster_.blame({rank}, HUDDLE_ERROR_ABORTED, "is shrinking the group"));
}

void ShrinkProtocol::add_candidate(std::size_t local_rank, Member& candidate,
                                   std::int64_t timeout_ms) {
  candidates_[local_rank] = &candidate;
  begin(timeout_ms);
  advance();
}

bool ShrinkProtocol::drop_candidate(const Member& member, bool has_died) {
  const auto found = std::ranges::find(candidates_, &member);
  if (found == candidates_.end()) return false;
  *found = nullptr;
  const Rank rank = membership_.own_ranks()[static_cast<std::size_t>(found - candidates_.begin())];
  if (has_died) note_death(rank);
  exclude(rank);
  advance();
  return true;
}

bool ShrinkProtocol::has_candidates() const {
  return std::ranges::any_of(candidates_, std::identity());
}

void ShrinkProtocol::refuse(Rank rank, const StatusError& obstacle) {
  if (agreement_.is_out(rank)) return;
  const StatusError cause = roster_.blame({rank}, obstacle.status, obstacle.message);
  failure_.fail(cause);
  begin(0);
  agreement_.refuse(cause);
  advance();
}

// Other nodes.

void ShrinkProtocol::exclude_node(Node node) {
  agreement_.exclude(node);
  advance();
}

void ShrinkProtocol::on_node_died(Node node, Duration silence) {
  agreement_.note_death(node, silence);
  advance();
}

void ShrinkProtocol::on(Node from, const Ended& ended) {
  if (!ended.started) {
    // These ranks never had the group, so they cannot shrink it.
    for (const Rank rank : roster_.ranks_on(from)) {
      exclude(rank);
      gossip_.add({rank, Departure::Kind::kExcluded});
    }
  }
  if (std::ranges::count(ended.given_up, membership_.self()) != 0) {
    agreement_.contest(from, ended.given_up);
  }
  advance();
}

void ShrinkProtocol::on(Node from, const ShrinkVote& vote) {
  ShrinkProtocol* const next = successor();
  if (next != nullptr && vote.refusal && !agreement_.is_out(from)) {
    // The sender has agreed on the survivors, but could not create their group.
    next->failure_.abandon_join();
    next->failure_.fail(*vote.refusal);
  }
  if (!vote.is_final && membership_.overlay().add_mutual(from)) gossip_.greet_new_neighbours();
  begin(vote.timeout_ms);
  agreement_.merge(from, vote);
  advance();
}

void ShrinkProtocol::on(Node from, const Excluded& excluded) {
  for (const Rank rank : excluded.dead) {
    if (membership_.is_on(from, rank)) on({rank, Departure::Kind::kDead});
  }
  for (const Rank rank : excluded.ranks) {
    if (membership_.is_on(from, rank)) on({rank, Departure::Kind::kExcluded});
  }
  advance();
}

void ShrinkProtocol::on(const Departure& departure) {
  gossip_.add(departure);
  if (departure.kind == Departure::Kind::kDead) return note_death(departure.rank);
  exclude(departure.rank);
  excluded_elsewhere_.insert(departure.rank);
}

Duration ShrinkProtocol::patience_with(Node node) const {
  const StatusError* cause = failure_.group_error();
  const bool is_blamed =
      cause != nullptr && membership_.is_on(node, Rank{cause->culprit}) &&
      (cause->status == HUDDLE_ERROR_TIMEOUT || cause->status == HUDDLE_ERROR_DAEMON_LOST);
  const Duration timeout = deadline_after(Time(), timeout_ms_) - Time();
  return is_blamed ? std::min<Duration>(timeout, kSuspectGrace) : timeout;
}

std::vector<Node> ShrinkProtocol::excluded_nodes() const {
  std::vector<Node> nodes;
  for (std::size_t node = 0; node < roster_.nodes.size(); ++node) {
    if (agreement_.is_out(static_cast<Node>(node))) nodes.push_back(static_cast<Node>(node));
  }
  return nodes;
}

// Reaching agreement.

void ShrinkProtocol::begin(std::int64_t timeout_ms) {
  if (has_begun()) return;
  timeout_ms_ = timeout_ms;
  began_ = loop_.running_time();
}

Time ShrinkProtocol::exclude_absent_ranks(Time now) {
  // Time in which this daemon stood still does not count, because its ranks probably did too.
  const Time began = now - (loop_.running_time() - began_);
  Time next = kNever;
  bool is_settled = true;
  for (std::size_t local_rank = 0; local_rank < candidates_.size(); ++local_rank) {
    const Rank rank = membership_.own_ranks()[local_rank];
    if (is_candidate(local_rank) || agreement_.is_out(rank)) continue;
    Time deadline = deadline_after(began, timeout_ms_);
    if (diagnosis_.is_suspect(rank)) deadline = std::min(deadline, began + kSuspectGrace);
    if (deadline <= now) {
      exclude(rank);
    } else {
      is_settled = false;
      next = std::min(next, deadline);
    }
  }
  if (is_settled) agreement_.settle();
  return next;
}

void ShrinkProtocol::advance() {
  const Time now = Clock::now();
  const Time next_absence = has_begun() ? exclude_absent_ranks(now) : kNever;
  if (const std::vector<Rank> ranks = agreement_.take_own_exclusions(); !ranks.empty()) {
    const Excluded excluded{ranks, dead_among(ranks)};
    membership_.announce(excluded);
    for (const Rank rank : excluded.dead) gossip_.add({rank, Departure::Kind::kDead});
    for (const Rank rank : ranks) gossip_.add({rank, Departure::Kind::kExcluded});
  }
  schedule_repair();
  forward_exclusions();
  if (has_begun()) report(now, next_absence);
}

// A group that has failed needs its overlay again only if it is shrunk.
void ShrinkProtocol::schedule_repair() {
  if (agreement_.members() == members_at_repair_ || membership_.overlay().is_complete() ||
      (!has_begun() && failure_.group_error() != nullptr)) {
    return;
  }
  repair_.set(std::min(repair_.when(), Clock::now() + kRepairDelay));
}

void ShrinkProtocol::report(Time now, Time next_absence) {
  if (agreement_.has_update() && !agreement_.is_over() && now < pacer_.next()) {
    return next_deadline_.set(std::min(next_absence, pacer_.next()));
  }
  std::optional<ShrinkVote> update = agreement_.take_update(now);
  const bool is_over = agreement_.is_over();
  next_deadline_.set(is_over ? kNever : std::min(next_absence, agreement_.next_update()));
  if (update) {
    update->timeout_ms = timeout_ms_;
    if (is_over) return finish(std::move(*update));
    if (!membership_.overlay().is_complete()) pacer_.note_sent(now);
    report_ = std::move(update);
    told_.clear();
  }
  if (is_over) return;
  if (auto vote = agreement_.take_vote()) {
    vote->second.timeout_ms = timeout_ms_;
    if (membership_.overlay().add(vote->first)) gossip_.greet_new_neighbours();
    told_.insert(vote->first);
    membership_.send(vote->first, vote->second);
  }
  for (const Node node : membership_.overlay().neighbours()) {
    if (membership_.may_listen(node) && told_.insert(node).second) membership_.send(node, *report_);
  }
}

// The successor.

void ShrinkProtocol::finish(ShrinkVote final_vote) {
  const std::vector<Rank> survivors = agreement_.survivors();
  const std::vector<Rank>& own_ranks = membership_.own_ranks();
  const auto survives = [&](Rank rank) { return !agreement_.is_out(rank); };
  ShrinkProtocol* next = nullptr;
  if (!final_vote.refusal && std::ranges::any_of(own_ranks, survives)) {
    try {
      // Every node derives the same secret, so the label is part of the peer protocol.
      const Token secret = derive(group_id_, "heir", encode(survivors));
      next = &owner_.create_successor(roster_.subset(survivors, secret, roster_.name));
      successor_id_ = next->group_id_;
    } catch (const StatusError& error) {
      final_vote.refusal = roster_.blame(own_ranks, error.status, "cannot go on: " + error.message);
    }
  }
  // The successor's contacts are this group's too. This precedes its messages to them, so that each
  // has created it when those arrive.
  membership_.announce(final_vote);

  const shm::Shrunk outcome{survivors};
  std::vector<Member*> members;
  for (std::size_t local_rank = 0; local_rank < own_ranks.size(); ++local_rank) {
    const Rank rank = own_ranks[local_rank];
    Member* const candidate = std::exchange(candidates_[local_rank], nullptr);
    const bool goes_on = next != nullptr && survives(rank);
    if (goes_on) members.push_back(candidate);
    if (candidate == nullptr) continue;
    candidate->belongs_to(nullptr);
    candidate->reply(
        goes_on ? shm::Reply(outcome) : final_vote.refusal.value_or(exclusion_error(rank)), {});
  }
  owner_.retire_if_unused();
  if (next == nullptr) return;
  log::info("group ", quote(roster_.name), " shrinks from ", roster_.ranks.size(), " ranks to ",
            survivors.size());
  forward_deaths(*next, survivors);
  next->adopt(members);
  forward_exclusions();
}

void ShrinkProtocol::adopt(const std::vector<Member*>& members) {
  failure_.start_before_failing();
  owner_.adopt_ranks(members);
  for (std::size_t local_rank = 0; local_rank < members.size(); ++local_rank) {
    if (members[local_rank] != nullptr) continue;
    const Rank rank = membership_.own_ranks()[local_rank];
    failure_.fail(blame_dropouts({rank}));
    exclude(rank);
  }
  advance();
}

ShrinkProtocol* ShrinkProtocol::successor() const {
  return successor_id_ ? owner_.find_successor(*successor_id_) : nullptr;
}

void ShrinkProtocol::forward_deaths(ShrinkProtocol& successor,
                                    const std::vector<Rank>& survivors) const {
  for (const Rank rank : dead_) {
    if (!agreement_.is_out(rank)) successor.note_death(rank_among(survivors, rank));
  }
}

// A rank that is lost after its node has voted may still be among the survivors. Its node may be
// gone before it can say so in the successor, so what it said in this group is passed on.
void ShrinkProtocol::forward_exclusions() {
  ShrinkProtocol* const next = successor();
  if (next == nullptr || excluded_elsewhere_.empty()) return;
  const std::vector<Rank> survivors = agreement_.survivors();
  forward_deaths(*next, survivors);
  for (const Rank rank : std::exchange(excluded_elsewhere_, {})) {
    if (!agreement_.is_out(rank)) next->exclude(rank_among(survivors, rank));
  }
  next->advance();
}

// Errors.

StatusError ShrinkProtocol::exclusion_error(Rank rank) const {
  if (agreement_.refusal()) return *agreement_.refusal();
  return roster_.blame({rank}, HUDDLE_ERROR_RANK_LOST,
                       "is not among the survivors: it came too late, has shrunk this group "
                       "before, or its node could not be reached");
}

StatusError ShrinkProtocol::blame_dropouts(const std::vector<Rank>& ranks) const {
  const std::vector<Rank> dead = dead_among(ranks);
  return dead.empty() ? roster_.blame(ranks, HUDDLE_ERROR_RANK_LOST, "dropped out of the shrink")
                      : roster_.blame(dead, HUDDLE_ERROR_RANK_LOST, "died");
}

std::vector<Rank> ShrinkProtocol::dead_among(std::vector<Rank> ranks) const {
  std::erase_if(ranks, [this](Rank rank) { return !dead_.contains(rank); });
  return ranks;
}

}  // namespace huddle::daemon
