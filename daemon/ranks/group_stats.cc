#include "daemon/ranks/group_stats.h"

#include <algorithm>
#include <map>

#include "daemon/keys/route_token.h"

namespace huddle::daemon {

using shm::GroupStatus;
using shm::Lateness;
using shm::TraceEntry;

GroupStats::GroupStats(const shm::Roster& roster, const Token& id, shm::Node self,
                       std::uint32_t user)
    : status_{.name = plain(roster.name),
              .id = derive(id, "label", "").hex().substr(0, 12),
              .user = user,
              .size = static_cast<std::uint32_t>(roster.ranks.size()),
              .state = GroupStatus::State::kRunning},
      self_(self) {
  for (const shm::Rank rank : roster.ranks_on(self)) ranks_.push_back({rank});
}

void GroupStats::note_posted(std::size_t local_rank, const shm::CallInfo& info, Time now) {
  ranks_[local_rank].last = {info, now};
  if (is_p2p(info.op)) return;
  ranks_[local_rank].collectives = info.number + 1;
  if (info.number == completed_ + pending_.size()) pending_.push_back({info, now});
}

void GroupStats::close(const StatusError* cause) {
  status_.state = cause != nullptr ? GroupStatus::State::kFailed : GroupStatus::State::kEnded;
  if (cause != nullptr) status_.cause = plain(cause->message);
  changed_ = Clock::now();
}

void GroupStats::add(const TraceEntry& entry) {
  if (entry.status == HUDDLE_OK) status_.totals.add(entry);
  if (ring_.size() < kMaxEntries) {
    ring_.push_back(entry);
  } else {
    ring_[added_ % kMaxEntries] = entry;
  }
  ++added_;
}

void GroupStats::complete(TraceEntry entry, Time first, Time last) {
  entry.lateness = lateness_of(first, last, counted_until_);
  pending_.pop_front();
  ++completed_;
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
  for (const TimedCall& call : std::exchange(pending_, {})) add(call.until(now, status));
}

shm::Totals GroupStats::recent() const {
  shm::Totals totals;
  for (std::size_t i = 0; i < ring_.size() && totals.calls < GroupStatus::kRecent; ++i) {
    if (back(i).status == HUDDLE_OK) totals.add(back(i));
  }
  return totals;
}

GroupStatus GroupStats::status(Time now) const {
  GroupStatus status = status_;
  status.age = (now - changed_).count();
  status.recent = recent();
  return status;
}

std::optional<shm::Straggler> GroupStats::straggler() const {
  // One step of a job may have more than kRecent collectives, so look back at least 10 s.
  constexpr std::int64_t kLeastSpan = 10'000'000'000;
  shm::Straggler found;
  std::map<std::int32_t, Lateness> lasts;
  for (std::size_t i = 0; i < ring_.size(); ++i) {
    const TraceEntry& entry = back(i);
    if (entry.status != HUDDLE_OK || is_p2p(entry.op) || entry.rank == kNobody) continue;
    const std::int64_t span = back(0).start + back(0).duration - entry.start;
    if (found.among >= GroupStatus::kRecent && span > kLeastSpan) break;
    ++found.among;
    found.span = span;
    if (entry.lateness < shm::Straggler::kLeast) continue;
    Lateness& last = lasts[entry.rank];
    last = {shm::Rank{entry.rank}, last.total + entry.lateness, last.calls + 1};
  }
  if (lasts.empty()) return std::nullopt;
  static_cast<Lateness&>(found) =
      std::ranges::max_element(lasts, {}, [](const auto& it) { return it.second.total; })->second;
  return found;
}

shm::NodeView GroupStats::view(Time now) const {
  shm::NodeView view{self_, completed_, static_cast<std::uint32_t>(pending_.size())};
  if (!pending_.empty()) view.oldest = pending_.front().at(now);
  view.recent = recent();
  for (const RankStats& rank : ranks_) {
    view.ranks.push_back({.rank = rank.rank,
                          .collectives = rank.collectives,
                          .lateness = rank.lateness,
                          .last = rank.last ? std::optional(rank.last->at(now)) : std::nullopt});
  }
  return view;
}

std::vector<TraceEntry> GroupStats::trace(std::size_t most) const {
  std::vector<TraceEntry> entries;
  for (std::size_t i = std::min(most, ring_.size()); i-- > 0;) entries.push_back(back(i));
  const Time now = Clock::now();
  for (const TimedCall& call : pending_) entries.push_back(call.until(now, HUDDLE_PENDING));
  return entries;
}

}  // namespace huddle::daemon
