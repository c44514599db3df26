#pragma once

#include <array>
#include <vector>

#include "daemon/ranks/local_ranks.h"

namespace huddle::daemon {

/// Records the calls that ranks do among themselves in the lane, from their timing rings. A rank
/// that writes nonsense there can falsify its own group's times and counts, and nothing else.
class LaneAccounting {
 public:
  LaneAccounting(LocalRanks& local_ranks, GroupStats& stats, metrics::Metrics& metrics);

  /// How many calls that local rank has finished, and the most that any has. Both are 0 if there is
  /// no lane.
  std::uint64_t finished(std::size_t local_rank) const;
  std::uint64_t finished() const;
  /// When the rank posted a call that it can do in the lane. The call must not have been recorded
  /// yet.
  Time posted_at(std::size_t local_rank, std::uint64_t call, Time now) const;

  /// Records the oldest call as a success, in the group's statistics and the metrics. `read` has
  /// the number of entries that have been read from each local rank. Those are noted as posted
  /// already.
  void record(std::uint64_t call, std::span<const std::uint64_t> read, Time now);
  /// The local ranks that hold up a call that is under way. There are none if any rank has made
  /// progress after `since`.
  std::vector<std::size_t> stalled(std::uint64_t call, Time since) const;

 private:
  /// Converts a time that a rank has recorded to the daemon's clock, and clamps it.
  Time time_of(std::int64_t recorded, Time earliest, Time latest) const;

  LocalRanks& local_ranks_;
  GroupStats& stats_;
  metrics::Metrics& metrics_;
  const Duration clock_offset_;
  /// When the last call in each place of the submission queue ended. The next call in that place
  /// cannot have been posted earlier.
  std::array<Time, shm::kQueueDepth> ends_;
  std::vector<Time> arrivals_;
};

}  // namespace huddle::daemon
