#pragma once

#include <optional>
#include <vector>

#include "daemon/datapath/gpu.h"
#include "daemon/ranks/group_stats.h"
#include "daemon/ranks/member.h"
#include "daemon/sharing/account.h"
#include "metrics/metrics.h"
#include "shm/memory/control_segment.h"

namespace huddle::daemon {

/// A board, and who sits at it.
struct LocalRanks {
  const shm::ControlSegment& control_segment;
  const shm::Roster& roster;
  const std::vector<LocalRank>& occupants;
  Account& account;
  Gpu& gpu;
  metrics::Metrics& metrics;
  GroupStats& stats;

  std::size_t size() const { return occupants.size(); }

  /// "rank 2 (pid 8141 on node-b) " and the deed.
  StatusError blame(std::size_t local_rank, huddle_status status, std::string_view reason) const;
  /// Why some rank wants the group to fail, if one does.
  std::optional<StatusError> find_aborted_rank() const;
  /// For one call in flight. Throws, blaming the rank, at the quota.
  Charge charge_call(std::size_t local_rank) const;
  /// Throws, blaming the rank, unless the buffer is staged or all of its bytes lie in one of the
  /// rank's segments or exports.
  RankMemory resolve(std::size_t local_rank, const shm::BufferRef& buffer,
                     std::uint64_t bytes) const;
  /// Waits for an entry's or a command's event. Null if it has none. Throws as `resolve` does.
  GpuFuture await_stream(std::size_t local_rank, std::uint64_t event) const;
  /// Counts a call in the metrics, if the rank passed any GPU memory.
  void count_path(bool is_exported, shm::Fallback fallback) const;

 private:
  /// Gives `use` the seat's member.
  auto on_behalf_of(std::size_t local_rank, const auto& use) const;
};

}  // namespace huddle::daemon
