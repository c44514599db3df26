#pragma once

#include <memory>
#include <vector>

#include "daemon/ranks/local_ranks.h"

namespace huddle::daemon {

/// Records the sends and receives that ranks have done in the lane, from their shm::P2pAreas. The
/// ranks keep the sums themselves, so this costs little however many there have been. A rank that
/// writes nonsense there can falsify its own group's times and counts, and nothing else.
class P2pAccounting {
 public:
  P2pAccounting(LocalRanks& local_ranks, GroupStats& stats, metrics::Metrics& metrics)
      : local_ranks_(local_ranks), stats_(stats), metrics_(metrics), ranks_(local_ranks.size()) {}

  /// Records all that have ended since the last call.
  void catch_up();

 private:
  using Sums = decltype(shm::P2pArea::sums);

  /// What has been read of one rank.
  struct Rank {
    std::uint64_t recorded = 0;
    /// Null until the rank has recorded anything.
    std::unique_ptr<Sums> sums;
  };
  /// A rank's records that have yet to be logged: `newest`, and the numbers from `first` to before
  /// `end`.
  struct Backlog {
    std::size_t local_rank;
    std::uint64_t first;
    std::uint64_t end;
    shm::TraceEntry newest;
    bool is_awaited = false;
  };

  void add_sums(std::size_t local_rank);
  /// Reads the newest record that is left, and returns false if there is none.
  bool read_next(Backlog& backlog, Time now) const;
  void log(std::vector<Backlog> backlogs, Time now);

  LocalRanks& local_ranks_;
  GroupStats& stats_;
  metrics::Metrics& metrics_;
  std::vector<Rank> ranks_;
};

}  // namespace huddle::daemon
