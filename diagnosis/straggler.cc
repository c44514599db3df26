#include "diagnosis/straggler.h"

#include <algorithm>
#include <cmath>

#include "diagnosis/format.h"

namespace huddle::diagnosis {
namespace {

/// The scheduler alone can make one rank a few milliseconds late, call after call. So such small
/// delays count only if they take much of the job's time, and for long.
bool is_real_time(double cost, double share, std::uint64_t calls) {
  const bool are_delays_long = cost >= 0.008 * static_cast<double>(calls);
  return are_delays_long ? cost >= 0.2 && share >= 0.05 : cost >= 2 && share >= 0.3;
}

/// The time from the start of a group's recent calls until the rank's last call in any group, in
/// seconds. So what a rank did in a group that has long been quiet counts for little.
double span_of(const shm::RecentWaits& waits, const JobIndex::Rank& rank) {
  double quiet = seconds(waits.age);
  for (const JobIndex::Place& place : rank.places) {
    const shm::RecentWaits& other = place.part->recent_waits;
    if (other.span > 0) quiet = std::min(quiet, seconds(other.age));
  }
  return seconds(waits.span) + seconds(waits.age) - quiet;
}

/// The share of its time that the rank has waited, except for the collectives of `group`.
double share_waited_elsewhere(const JobIndex::Rank& rank, const shm::GroupPart& group) {
  double share = 0;
  for (const JobIndex::Place& place : rank.places) {
    const shm::RecentWaits& waits = place.part->recent_waits;
    const auto local_rank = static_cast<std::size_t>(place.status - place.part->view.ranks.data());
    if (waits.span <= 0 || local_rank >= waits.ranks.size()) continue;
    const shm::RecentWaits::OfRank& own = waits.ranks[local_rank];
    const double waited =
        seconds(own.in_p2p) + (place.part != &group ? seconds(own.in_collectives) : 0);
    share += std::max(waited, 0.0) / span_of(waits, rank);
  }
  return share;
}

/// What the group's straggler has cost it. Its lateness costs only as much as some other rank has
/// slept, if they have overlapped their calls with other work.
double cost_to(const JobIndex::Group& group, const shm::Straggler& late) {
  double held_up = 0;
  for (const shm::GroupPart* part : group.parts) {
    held_up = std::max(held_up, seconds(part->recent_waits.held_up));
  }
  // A rank reports a sleep only once it has woken, so the last call's is missing.
  const auto calls = static_cast<double>(late.calls);
  return std::min(seconds(late.cost), held_up * calls / std::max(calls - 1, 1.0));
}

}  // namespace

std::vector<JobStraggler> find_stragglers(const JobIndex& index) {
  std::vector<JobStraggler> found;
  for (const auto& [number, rank] : index.ranks) {
    // Only the rank's own node knows its waits.
    for (const JobIndex::Place& place : rank.places) {
      const shm::RecentWaits& waits = place.part->recent_waits;
      const std::optional<shm::Straggler>& late = waits.straggler;
      if (!late || late->rank != place.status->rank || late->calls == 0 || waits.span <= 0)
        continue;
      const double span = std::min(span_of(waits, rank), 1e9);
      const double group_cost = cost_to(*place.group, *late);
      const double cost =
          std::min(group_cost, span) - span * share_waited_elsewhere(rank, *place.part);
      // What is left of a victim's lateness is only the error of that subtraction.
      if (cost < group_cost / 4 || !is_real_time(cost, cost / span, late->calls)) continue;
      found.push_back(
          {number, place.part, *late, std::llround(cost * 1e9), std::llround(span * 1e9)});
    }
  }
  std::ranges::stable_sort(found, std::greater(), &JobStraggler::share);
  return found;
}

std::string format_straggler(const JobIndex& index, const JobStraggler& straggler) {
  const shm::Straggler& late = straggler.in_group;
  return fmt::format(
      "{} has cost the job {} of the last {} ({:.0f}%). It held up {} of the last {} in group {}, "
      "by {} on average",
      index.describe(straggler.rank), format_time(straggler.cost), format_time(straggler.span),
      100 * straggler.share(), late.calls, counted(late.among, "collective"),
      quote(straggler.group->name),
      format_time(std::llround(static_cast<double>(late.total) / static_cast<double>(late.calls))));
}

}  // namespace huddle::diagnosis
