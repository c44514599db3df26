#pragma once

#include <array>
#include <memory>
#include <vector>

#include "daemon/call/node_call.h"
#include "daemon/cluster/messages.h"
#include "daemon/ranks/local_ranks.h"
#include "daemon/session/lane_accounting.h"

namespace huddle::daemon {

/// Reads the collectives that ranks post to their submission queues, and combines the ranks'
/// entries for each into one NodeCall. It trusts nothing in them: an entry is copied, and then
/// checked.
class SubmissionReader {
 public:
  struct Deadline {
    Time when = kNever;
    std::uint64_t call = 0;
    std::int64_t timeout_ms = 0;
  };

  SubmissionReader(LocalRanks& local_ranks, GroupStats& stats, metrics::Metrics& metrics)
      : local_ranks_(local_ranks), lane_(local_ranks, stats, metrics), read_(local_ranks.size()) {}

  /// Reads the new entries, lowers `deadline` to the earliest of theirs, and returns whether any of
  /// them needs the daemon. Throws if a rank has corrupted its queue.
  bool read(std::uint64_t completed, Time now, Time& deadline);
  /// The next call, once all of the node's ranks have posted it. It is null before that, and if the
  /// ranks do the call in the lane.
  std::unique_ptr<NodeCall> take();
  /// Returns how many calls from `completed` on have succeeded in the lane. They are recorded by
  /// the time that any later call is read.
  std::uint64_t follow_lane(std::uint64_t completed);
  LaneAccounting& lane_accounting() { return lane_; }
  const LaneAccounting& lane_accounting() const { return lane_; }
  /// See LaneAccounting::stalled. The result is empty unless the oldest call is in the lane.
  std::vector<std::size_t> stalled_in_lane(std::uint64_t completed, Time since) const;

  /// See Session for these two.
  void postpone_deadlines(std::uint64_t completed, Duration delay, Time now);
  Time waiting_since(std::uint64_t completed) const {
    return completed < seen_ ? arrivals_[completed % shm::kQueueDepth].waiting_since : kNever;
  }
  Deadline earliest_deadline(std::uint64_t completed) const;
  std::vector<TimeoutReport::AbsentRank> absent_from(std::uint64_t call) const;

 private:
  /// One collective, as far as the local ranks have posted it.
  struct Arrival {
    /// This is null once the call has been taken.
    std::unique_ptr<NodeCall> call;
    std::size_t entries = 0;
    /// When the first rank posted it, plus the time for which the group has been suspended since.
    Time waiting_since;
    Deadline deadline;
    shm::LaneVote vote;
  };

  /// Returns the entry's deadline.
  Time add(std::size_t local_rank, std::uint64_t number, const shm::SubmissionEntry& entry,
           Time now);
  /// The lane vote on the next call to be taken, or null until all local ranks have posted it.
  const shm::LaneVote* next_vote() const;
  void describe(NodeCall& call, std::size_t local_rank, const shm::SubmissionEntry& entry) const;
  void read_list(NodeCall& call, std::size_t local_rank, const shm::Signature& signature) const;

  LocalRanks& local_ranks_;
  LaneAccounting lane_;
  /// How many entries have been read from each local rank. `seen_` is the most from any.
  std::vector<std::uint64_t> read_;
  std::uint64_t seen_ = 0;
  std::uint64_t taken_ = 0;
  std::array<Arrival, shm::kQueueDepth> arrivals_;
};

}  // namespace huddle::daemon
