#include "daemon/ranks/group_stats.h"

#include <algorithm>

#include "daemon/keys/route_token.h"
#include "daemon/ranks/recent_waits.h"

namespace huddle::daemon {

using shm::GroupStatus;
using shm::Lateness;
using shm::TraceEntry;

GroupStats::GroupStats(const shm::Roster& roster, const Token& id, shm::Node self,
                       std::uint32_t user)
    : status_{{.name = plain(roster.name),
               .id = derive(id, "label", "").hex().substr(0, 12),
               .size = static_cast<std::uint32_t>(roster.ranks.size()),
               .global_ranks = roster.global_ranks,
               .state = GroupStatus::State::kRunning},
              roster.job,
              user},
      self_(self),
      ranks_(roster.ranks_on(self).size()) {
  auto own = ranks_.begin();
  for (const shm::Rank rank : roster.ranks_on(self)) *own++ = {rank, roster.ranks[index(rank)].pid};
  status_.job.name = plain(roster.job.name);
  status_.job.identity = plain(roster.job.identity);
}

void GroupStats::note_posted(std::size_t local_rank, const shm::CallInfo& info, Time now) {
  // The daemon learns of calls in the lane late, and not in order.
  std::optional<TimedCall>& last = ranks_[local_rank].last;
  if (!last || last->when <= now) last = {info, now};
  if (is_p2p(info.op)) return;
  ranks_[local_rank].collectives = info.number + 1;
  log_.note_arrival(info.number, local_rank, now);
  if (info.number == completed_ + pending_.size()) pending_.push_back({info, now});
}

void GroupStats::close(const StatusError* cause) {
  status_.state = cause != nullptr ? GroupStatus::State::kFailed : GroupStatus::State::kEnded;
  if (cause != nullptr) status_.cause = plain(cause->message);
  changed_ = Clock::now();
}

void GroupStats::add(const TraceEntry& entry) {
  if (entry.status == HUDDLE_OK) status_.totals.add(entry);
  log_.add(entry);
}

void GroupStats::add_p2p(std::size_t local_rank, const TraceEntry& entry, bool was_awaited) {
  add(entry);
  if (entry.status != HUDDLE_OK && was_awaited) note_failed_p2p(local_rank, entry);
}

void GroupStats::note_failed_p2p(std::size_t local_rank, const TraceEntry& entry) {
  note_failed_wait(ranks_[local_rank], {entry, entry.cost},
                   Time(Duration(entry.start + entry.duration)));
}

void GroupStats::add_lane_calls(const shm::CallSums& calls) {
  shm::Totals& totals = status_.totals;
  // A rank may have written any numbers there, so these sums wrap round instead of overflowing.
  totals.calls += calls.calls();
  totals.bytes += calls.bytes;
  for (std::size_t i = 0; i < totals.phases.size(); ++i) {
    totals.phases[i] = static_cast<std::int64_t>(
        (static_cast<std::uint64_t>(totals.phases[i]) + calls.phases[i]) % (1ULL << 60));
  }
}

// Of the calls that fail together, the one that has waited longest is kept.
void GroupStats::note_failed_wait(RankStats& rank, const shm::AgedCallInfo& wait, Time now) {
  const bool has_another =
      rank.failed_at != kNever && rank.last && rank.failed_at > rank.last->when;
  if (has_another && rank.failed.age >= wait.age) return;
  rank.failed = wait;
  rank.failed_at = now;
}

void GroupStats::end_oldest(TraceEntry& entry, Time first, Time second_last, Time last) {
  entry.lateness = lateness_of(first, last, counted_until_);
  entry.cost = std::min(entry.lateness, (last - second_last).count());
  last_end_ = Time(Duration(entry.start + entry.duration));
  if (!pending_.empty()) pending_.pop_front();
  ++completed_;
}

void GroupStats::complete_in_lane(TraceEntry entry, std::span<const Time> arrivals) {
  entry.number = completed_;
  const Time first{Duration(entry.start)};
  Time second_last = first;
  for (std::size_t rank = 0; rank < arrivals.size(); ++rank) {
    if (std::cmp_not_equal(rank, entry.rank)) second_last = std::max(second_last, arrivals[rank]);
  }
  end_oldest(entry, first, second_last, arrivals[static_cast<std::size_t>(entry.rank)]);
  for (std::size_t rank = 0; rank < arrivals.size(); ++rank) {
    if (ranks_[rank].collectives <= entry.number) note_posted(rank, entry, arrivals[rank]);
  }
  log_.add(entry);
}

void GroupStats::complete(TraceEntry entry, Time first, Time second_last, Time last) {
  end_oldest(entry, first, second_last, last);
  if (static_cast<std::uint32_t>(entry.rank) >= status_.size) entry.rank = kNobody;
  add(entry);
  const shm::Rank rank{entry.rank};
  if (ranks_.size() != status_.size && entry.rank != kNobody &&
      !std::ranges::binary_search(ranks_, rank, {}, &RankStats::rank)) {
    blame_remote(rank, entry.lateness);
  }
}

void GroupStats::blame_remote(shm::Rank rank, std::int64_t lateness) {
  std::vector<Lateness>& ranks = status_.remote_lateness;
  auto place = std::ranges::find(ranks, rank, &Lateness::rank);
  if (place == ranks.end() && ranks.size() < kMaxRemoteRanks) {
    place = ranks.insert(place, {rank});
  } else if (place == ranks.end()) {
    // A new rank always gets a place. Otherwise ranks that were late long ago would hide one that
    // is late now.
    place = std::ranges::min_element(ranks, {}, &Lateness::total);
    *place = {rank};
  }
  place->total += lateness;
  ++place->calls;
}

void GroupStats::abandon(huddle_status status) {
  const Time now = Clock::now();
  for (std::size_t local_rank = 0; local_rank < ranks_.size(); ++local_rank) {
    if (const auto wait = collective_wait(local_rank, now)) {
      note_failed_wait(ranks_[local_rank], *wait, now);
    }
  }
  for (const TimedCall& call : std::exchange(pending_, {})) add(call.until(now, status));
}

shm::Totals GroupStats::recent() const {
  shm::Totals totals;
  for (std::size_t i = 0; i < log_.size() && totals.calls < GroupStatus::kRecent; ++i) {
    if (log_.back(i).status == HUDDLE_OK) totals.add(log_.back(i));
  }
  return totals;
}

GroupStatus GroupStats::status(Time now) const {
  GroupStatus status = status_;
  status.age = (now - changed_).count();
  status.recent = recent();
  return status;
}

std::vector<shm::JobRank> GroupStats::processes() const {
  std::vector<shm::JobRank> all;
  all.reserve(ranks_.size());
  for (const RankStats& rank : ranks_) {
    all.push_back({status_.global_rank(rank.rank), rank.pid, /*is_gone=*/true});
  }
  return all;
}

Time GroupStats::last_posted() const {
  Time latest;
  for (const RankStats& rank : ranks_) {
    if (rank.last) latest = std::max(latest, rank.last->when);
  }
  return latest;
}

std::optional<shm::AgedCallInfo> GroupStats::collective_wait(std::size_t local_rank,
                                                             Time now) const {
  if (pending_.empty() || ranks_[local_rank].collectives <= completed_) return std::nullopt;
  // A call that was queued behind others has waited only since its turn came.
  const Time since = std::max(log_.arrival(completed_, local_rank), last_end_);
  return TimedCall{pending_.front().info, since}.at(now);
}

shm::NodeView GroupStats::view(Time now) const {
  shm::NodeView view{self_, completed_, static_cast<std::uint32_t>(pending_.size())};
  if (!pending_.empty()) view.oldest = pending_.front().at(now);
  view.recent = recent();
  for (std::size_t local_rank = 0; local_rank < ranks_.size(); ++local_rank) {
    const RankStats& rank = ranks_[local_rank];
    shm::RankStatus& status = view.ranks.emplace_back(shm::RankStatus{
        .rank = rank.rank, .collectives = rank.collectives, .lateness = rank.lateness});
    if (rank.last) status.last = rank.last->at(now);
    if (const auto wait = collective_wait(local_rank, now)) status.waits.push_back({*wait});
    if (rank.failed_at != kNever) {
      status.waits.push_back({rank.failed, {}, (now - rank.failed_at).count()});
    }
  }
  return view;
}

std::vector<TraceEntry> GroupStats::trace(std::size_t most) const {
  std::vector<TraceEntry> entries;
  for (std::size_t i = std::min(most, log_.size()); i-- > 0;) entries.push_back(log_.back(i));
  const Time now = Clock::now();
  for (const TimedCall& call : pending_) entries.push_back(call.until(now, HUDDLE_PENDING));
  return entries;
}

shm::GroupPart GroupStats::part(shm::NodeView view, Time now) const {
  shm::GroupPart part{static_cast<const shm::GroupSummary&>(status_), std::move(view)};
  part.age = (now - changed_).count();
  return part;
}

void GroupStats::add_recent_waits(shm::GroupPart& part, Time now) const {
  part.recent_waits = sum_recent_waits(log_, part.view.ranks, now);
}

void GroupStats::add_trace(shm::GroupPart& part, std::size_t most) const {
  part.trace = trace(most);
  for (const TraceEntry& entry : part.trace) {
    for (std::size_t local_rank = 0; !is_p2p(entry.op) && local_rank < ranks_.size();
         ++local_rank) {
      if (ranks_[local_rank].collectives <= entry.number) {
        part.arrivals.push_back(-1);
        continue;
      }
      const Duration when = log_.arrival(entry.number, local_rank).time_since_epoch();
      part.arrivals.push_back(std::max<std::int64_t>(when.count() - entry.start, 0));
    }
  }
  const std::int64_t now = Clock::now().time_since_epoch().count();
  for (const shm::RankStatus& rank : part.view.ranks) {
    for (const shm::Wait& wait : rank.waits) {
      if (!is_p2p(wait.op) || wait.since_failure) continue;
      TraceEntry& entry = part.trace.emplace_back(TraceEntry{
          static_cast<const shm::CallInfo&>(wait), now - wait.age, wait.age, {}, HUDDLE_PENDING});
      entry.rank = static_cast<std::int32_t>(rank.rank);
      entry.cost = wait.age;
    }
  }
}

}  // namespace huddle::daemon
