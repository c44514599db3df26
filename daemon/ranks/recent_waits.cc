#include "daemon/ranks/recent_waits.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "shm/messages/status.h"

namespace huddle::daemon {
namespace {

using shm::TraceEntry;

/// The costs of the collectives that one rank has held up.
using Costs = std::vector<double>;

double sum_of(const Costs& costs, int power = 1) {
  double sum = 0;
  for (const double cost : costs) sum += std::pow(cost, power);
  return sum;
}

/// Whether a rank's lead over its nearest rival is more than chance. With jitter, each of two ranks
/// holds up half of the calls, and one of them is always ahead. So this is Student's t-test on the
/// costs, in which the rival's count against the rank. One long wait, as for a checkpoint, fails
/// it.
bool is_significant(const Costs& own, const Costs& rivals) {
  // A step's many small delays would drown its one large delay.
  const double least = sum_of(own, 2) / sum_of(own) / 4;
  Costs samples;
  for (const double cost : own) {
    if (cost >= least) samples.push_back(cost);
  }
  for (const double cost : rivals) {
    if (cost >= least) samples.push_back(-cost);
  }
  const auto count = static_cast<double>(samples.size());
  if (count < 4) return false;
  const double mean = sum_of(samples) / count;
  const double variance = std::max(sum_of(samples, 2) - count * mean * mean, 0.0) / (count - 1);
  return mean * std::sqrt(count) > (4 + 20 / count) * std::sqrt(variance);
}

/// Drops the few delays that dwarf all others, such as a slow start or a checkpoint. They would
/// hide a rank that is late in every step.
void drop_outliers(std::map<std::int32_t, Costs>& by_rank) {
  Costs all;
  for (const auto& [rank, costs] : by_rank) all.insert(all.end(), costs.begin(), costs.end());
  if (all.size() < 10) return;
  std::ranges::sort(all, std::greater());
  const double most = 3 * all[std::min<std::size_t>(all.size() / 10 + 1, 3)];
  for (auto& [rank, costs] : by_rank) std::erase_if(costs, [&](double it) { return it > most; });
  std::erase_if(by_rank, [](const auto& it) { return it.second.empty(); });
}

std::optional<shm::Straggler> find_straggler(std::map<std::int32_t, Costs> by_rank,
                                             std::uint64_t among) {
  drop_outliers(by_rank);
  std::vector<std::pair<double, std::int32_t>> totals;
  totals.reserve(by_rank.size());
  for (const auto& [rank, costs] : by_rank) totals.emplace_back(sum_of(costs), rank);
  if (totals.empty()) return std::nullopt;
  std::ranges::sort(totals, std::greater());
  const auto [total, rank] = totals.front();
  const Costs& own = by_rank.at(rank);
  const Costs rivals = totals.size() > 1 ? by_rank.at(totals[1].second) : Costs();
  if (!is_significant(own, rivals)) return std::nullopt;
  return shm::Straggler{{shm::Rank{rank}, std::llround(total), own.size()},
                        among,
                        std::llround(total - sum_of(rivals))};
}

/// How many entries count as recent. One step of a job may have more than kRecent collectives, so
/// they reach back at least 10 s.
std::size_t count_recent(const CallLog& log) {
  constexpr std::int64_t kLeastSpan = 10'000'000'000;
  std::size_t count = 0;
  for (std::size_t collectives = 0; count < log.size(); ++count) {
    const TraceEntry& entry = log.back(count);
    const std::int64_t span = log.back(0).start + log.back(0).duration - entry.start;
    if (collectives >= shm::GroupStatus::kRecent && span > kLeastSpan) break;
    collectives += is_p2p(entry.op) ? 0 : 1;
  }
  return count;
}

}  // namespace

shm::RecentWaits sum_recent_waits(const CallLog& log, std::span<const shm::RankStatus> ranks,
                                  Time now) {
  shm::RecentWaits waits{.ranks = std::vector<shm::RecentWaits::OfRank>(ranks.size())};
  std::map<std::int32_t, Costs> by_rank;
  std::uint64_t collectives = 0;
  std::int64_t first = INT64_MAX;
  std::int64_t last = 0;
  // Each moment counts once, however many collectives a rank has pending.
  std::vector<std::int64_t> counted_until(ranks.size());
  for (std::size_t steps = count_recent(log); steps-- > 0;) {
    const TraceEntry& entry = log.back(steps);
    if (entry.status != HUDDLE_OK) continue;
    const std::int64_t end = entry.start + entry.duration;
    last = std::max(last, end);
    if (is_p2p(entry.op)) {
      first = std::min(first, end - entry.cost);
      const auto own =
          std::ranges::lower_bound(ranks, shm::Rank{entry.rank}, {}, &shm::RankStatus::rank);
      if (entry.cost >= TraceEntry::kLeastLateness)
        waits.ranks[own - ranks.begin()].in_p2p += entry.cost;
      continue;
    }
    const std::int64_t all_in =
        entry.start + entry.phases[static_cast<std::size_t>(shm::Phase::kWaiting)];
    first = std::min({first, entry.start, all_in - entry.lateness});
    ++collectives;
    waits.held_up += entry.held_up;
    if (entry.lateness < TraceEntry::kLeastLateness || entry.rank == kNobody) continue;
    if (entry.cost >= TraceEntry::kLeastLateness) {
      by_rank[entry.rank].push_back(static_cast<double>(entry.cost));
    }
    for (std::size_t local_rank = 0; local_rank < ranks.size(); ++local_rank) {
      const std::int64_t from =
          std::max(log.arrival(entry.number, local_rank).time_since_epoch().count(),
                   counted_until[local_rank]);
      counted_until[local_rank] = std::max(from, all_in);
      waits.ranks[local_rank].in_collectives += counted_until[local_rank] - from;
    }
  }
  if (first > last) return waits;
  waits.span = last - first;
  waits.age = now.time_since_epoch().count() - last;
  waits.straggler = find_straggler(std::move(by_rank), collectives);
  return waits;
}

}  // namespace huddle::daemon
