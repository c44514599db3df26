// A record: what is kept of a job that has failed, and what `huddle report` draws. Unlike a status
// it outlives the release that wrote it. docs/diagnosis.md gives its format.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "shm/messages/job_status.h"

namespace huddle::diagnosis {

/// All text is plain, and all ranks are global ranks. Times are in nanoseconds, and count from the
/// moment at which the record was made, so that those of calls are negative.
struct Record {
  static constexpr int kFormat = 1;
  static constexpr std::size_t kMaxBytes = 4 << 20;

  struct Rank {
    std::int32_t rank = 0;
    std::int32_t pid = 0;
    /// An index into `hosts`.
    std::uint32_t host = 0;
    /// "culprit", "victim", "lost" for one that failed while others waited, or empty.
    std::string role;
  };
  struct Group {
    std::string name;
    std::string id;
    /// Its ranks in a few words, such as "0 to 7".
    std::string members;
    std::string state;
  };
  /// A call as one node saw it.
  struct Call {
    /// An index into `groups`.
    std::uint32_t group = 0;
    std::string op;
    /// A collective's number, from 1. It is 0 for a send or a receive.
    std::uint64_t number = 0;
    std::int32_t peer = kNobody;
    std::int64_t tag = 0;
    std::uint64_t bytes = 0;
    /// "ok", "pending", or the cause of its failure.
    std::string status;
    std::int64_t end = 0;
    /// In the order of shm::kPhaseNames.
    std::array<std::int64_t, 5> phases{};
    /// The node's ranks that have made it, and when each did. For a send or a receive, that is when
    /// the rank began to wait for it.
    std::vector<std::pair<std::int32_t, std::int64_t>> arrivals;
  };

  std::string job;
  std::string id;
  std::string identity;
  /// "failed", "stuck" or "running".
  std::string state;
  /// In seconds since 1970.
  std::int64_t unix_time = 0;
  /// The first error of a job that has failed.
  std::string error;
  /// Whether the root cause explains the job's state. If not, a rank was lost during a short wait.
  bool was_stuck = false;
  /// The lines that `huddle status` gives for the root cause, and for the straggler.
  std::vector<std::string> root_cause;
  std::string straggler;
  /// The first is that of the node which made the record.
  std::vector<std::string> hosts;
  /// Indices of the hosts whose calls are missing.
  std::vector<std::uint32_t> missing_hosts;
  std::vector<Rank> ranks;
  std::vector<Group> groups;
  /// In the order of their ends.
  std::vector<Call> calls;
};

/// A job that has not failed may still have had an error, and got over it.
Record make_record(const shm::JobStatus& job, bool has_failed);

/// Leaves out the oldest calls, if that is needed to stay within Record::kMaxBytes.
std::string to_json(Record record);
/// Throws StatusError unless the text is a record of a format that this release knows.
Record parse_record(std::string_view text);

}  // namespace huddle::diagnosis
