#pragma once

#include <array>
#include <vector>

#include "daemon/ranks/local_ranks.h"

namespace huddle::daemon {

/// Records the collectives that ranks do among themselves in the lane, from their timing rings. A
/// rank that writes nonsense there can falsify its own group's times and counts, and nothing else.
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

  /// Records the oldest calls, from `first` to before `end`, as successes in the group's statistics
  /// and the metrics. `read` has the number of entries that have been read from each local rank.
  /// Those are noted as posted already.
  ///
  /// On a busy machine the time that this takes is taken from a rank. So it does little for each
  /// call, and the rest once for each batch.
  void record(std::uint64_t first, std::uint64_t end, std::span<const std::uint64_t> read);
  /// The local ranks that hold up a call that is under way. There are none if any rank has made
  /// progress after `since`.
  std::vector<std::size_t> stalled(std::uint64_t call, Time since) const;

 private:
  /// One local rank, as it was at the start of a batch.
  struct Rank {
    const shm::TimingRecord* ring = nullptr;
    std::uint64_t posted = 0;
    std::uint64_t finished = 0;
  };
  /// The calls of one operation and size class in a batch.
  struct Series {
    shm::Op op;
    std::size_t size_class;
    shm::CallSums sums;
  };

  /// Works out a call's times, and when each rank arrived.
  void describe(std::uint64_t call, Time now, shm::TraceEntry& entry);
  void add_to_series(const shm::TraceEntry& entry);

  LocalRanks& local_ranks_;
  GroupStats& stats_;
  metrics::Metrics& metrics_;
  /// When the last call in each place of the submission queue ended. The next call in that place
  /// cannot have been posted earlier.
  std::array<Time, shm::kQueueDepth> ends_;
  /// These two are by local rank.
  std::vector<Rank> ranks_;
  std::vector<Time> arrivals_;
  std::vector<Series> series_;
};

}  // namespace huddle::daemon
