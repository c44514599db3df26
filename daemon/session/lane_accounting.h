#pragma once

#include <array>
#include <vector>

#include "daemon/ranks/local_ranks.h"

namespace huddle::daemon {

/// Records the collectives that ranks do among themselves in the lane, from their timing rings. A
/// rank that writes nonsense there can falsify its own group's times and counts, and nothing else.
///
/// On a busy machine, the time that this takes is taken from a rank, and all others wait for that
/// one. Most of it would go on the group's log, which keeps only the latest calls. So those stay in
/// the rings until somebody looks, and a call that drops out of them is only added to the sums.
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

  /// The calls from `first` to before `end` have succeeded in the lane. They must directly follow
  /// any that have yet to be recorded.
  void add(std::uint64_t first, std::uint64_t end);
  /// Brings the group's statistics and the metrics up to date.
  void flush() { record(end_); }
  /// The local ranks that hold up a call that is under way. There are none if any rank has made
  /// progress after `since`.
  std::vector<std::size_t> stalled(std::uint64_t call, Time since) const;
  /// The local ranks that keep a call's header from the root of the tree. Until it is there, the
  /// others cannot know that the call is the daemon's. All must have posted the call.
  std::vector<std::size_t> withholding_headers(std::uint64_t call) const;

  /// How many of the calls that were added have yet to be recorded.
  std::uint64_t backlog() const { return end_ - first_; }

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
  /// The times of one call.
  struct Times {
    /// As in shm::TimingRecord.
    std::uint64_t what;
    /// When the first rank called, and the last.
    Time first;
    Time last;
    /// The time from then on, and the part of it that went on reducing.
    std::int64_t work;
    std::int64_t reducing;
  };

  /// Records the calls below `end`.
  void record(std::uint64_t end);
  /// Leaves in `arrivals_` when each rank called.
  Times times_of(std::uint64_t call, Time now);
  shm::CallSums& sums_of(std::uint64_t what);
  void log(const Times& times);
  bool has_header(std::size_t place, std::uint64_t call) const;
  /// Whether the rank waits for something that the root of the tree does not have yet.
  bool is_blocked(std::size_t local_rank) const;

  LocalRanks& local_ranks_;
  GroupStats& stats_;
  metrics::Metrics& metrics_;
  const std::uint64_t ring_size_ = shm::timing_ring_size(local_ranks_.size());
  /// The calls from `first_` to before `end_` have yet to be recorded.
  std::uint64_t first_ = 0;
  std::uint64_t end_ = 0;
  /// When the last call in each place of the submission queue ended. The next call in that place
  /// cannot have been posted earlier.
  std::array<Time, shm::kQueueDepth> ends_;
  /// These two are by local rank.
  std::vector<Rank> ranks_;
  std::vector<Time> arrivals_;
  std::vector<Series> series_;
};

}  // namespace huddle::daemon
