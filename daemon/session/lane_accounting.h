#pragma once

#include <array>
#include <vector>

#include "daemon/ranks/local_ranks.h"

namespace huddle::daemon {

/// Keeps the books for the calls that ranks do among themselves, from their journals. What it reads
/// there can falsify the group's own times and counts, and nothing else.
class LaneAccounting {
 public:
  LaneAccounting(const LocalRanks& local_ranks, GroupStats& stats, metrics::Metrics& metrics);

  /// Calls below this have been finished by the seat, or by some seat. 0 if there is no lane.
  std::uint64_t finished(std::size_t local_rank) const;
  std::uint64_t finished() const;
  /// Of a call that the seat has offered, and that has not been recorded.
  Time posted_at(std::size_t local_rank, std::uint64_t call, Time now) const;

  /// Enters the oldest call in the logbook and the metrics, as a success. LocalPhase have had so
  /// many of their entries `read`, and those are in the logbook already.
  void record(std::uint64_t call, std::span<const std::uint64_t> read, Time now);
  /// The seats that hold up a call that is under way, if none has moved since `since`.
  std::vector<std::size_t> stalled(std::uint64_t call, Time since) const;

 private:
  Time time_of(std::int64_t recorded, Time earliest, Time latest) const;

  const LocalRanks& local_ranks_;
  GroupStats& stats_;
  metrics::Metrics& metrics_;
  const Duration clock_offset_;
  /// When the last call in each place of the board ended. The next cannot have begun before.
  std::array<Time, shm::kQueueDepth> ends_;
  std::vector<Time> arrivals_;
};

}  // namespace huddle::daemon
