#include "daemon/groups/timeout_diagnosis.h"

#include <algorithm>

namespace huddle::daemon {

using shm::Rank;

void TimeoutDiagnosis::add(shm::Node from, const TimeoutReport& report) {
  if (report.call != missed_.call || heard_[index(from)]) return;
  heard_[index(from)] = true;
  const auto is_its_own = [&](Rank rank) {
    return index(rank) < roster_.ranks.size() && roster_.ranks[index(rank)].node == from;
  };
  for (const TimeoutReport::AbsentRank& absent_rank : report.absent) {
    if (is_its_own(absent_rank.rank)) all_.absent.push_back(absent_rank);
  }
  if (!report.stalled.empty()) {
    all_.await_gpus = report.await_gpus && (all_.stalled.empty() || all_.await_gpus);
  }
  for (const Rank rank : report.stalled) {
    if (is_its_own(rank)) all_.stalled.push_back(rank);
  }
}

bool TimeoutDiagnosis::is_complete() const {
  return std::find(heard_.begin(), heard_.end(), false) == heard_.end();
}

StatusError TimeoutDiagnosis::conclude() const {
  std::vector<Rank> silent;
  for (std::size_t rank = 0; rank < roster_.ranks.size(); ++rank) {
    if (!heard_[index(roster_.ranks[rank].node)]) silent.push_back(static_cast<Rank>(rank));
  }
  // Ranks that are less far behind may only be waiting for the hindmost.
  std::uint64_t fewest = missed_.call;
  for (const TimeoutReport::AbsentRank& absent_rank : all_.absent)
    fewest = std::min(fewest, absent_rank.posted);
  std::vector<Rank> hindmost;
  for (const TimeoutReport::AbsentRank& absent_rank : all_.absent) {
    if (absent_rank.posted == fewest) hindmost.push_back(absent_rank.rank);
  }

  const auto blame = [&](std::vector<Rank> ranks, const char* one, const char* several) {
    std::sort(ranks.begin(), ranks.end());
    return timeout_error(missed_.timeout_ms,
                         roster_.describe(ranks) + (ranks.size() == 1 ? one : several),
                         static_cast<std::int32_t>(ranks.front()));
  };
  if (!silent.empty()) {
    return blame(silent, " has a daemon that does not answer", " have no daemon that answers");
  }
  if (!all_.stalled.empty() && all_.await_gpus) {
    return blame(all_.stalled, " was still waiting for its GPU",
                 " were still waiting for their GPUs");
  }
  if (!all_.stalled.empty()) {
    return blame(all_.stalled, " has stopped in mid-call", " have stopped in mid-call");
  }
  if (!hindmost.empty()) return blame(hindmost, " has not called it", " have not called it");
  return timeout_error(missed_.timeout_ms,
                       "every rank has called it, but its data has not all arrived", kNobody);
}

}  // namespace huddle::daemon
