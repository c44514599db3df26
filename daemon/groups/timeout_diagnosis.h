#pragma once

#include <vector>

#include "daemon/session/submission_reader.h"

namespace huddle::daemon {

/// Gathers every node's report on a call that has timed out, to find whom to blame.
class TimeoutDiagnosis {
 public:
  TimeoutDiagnosis(const shm::Roster& roster, const SubmissionReader::Deadline& missed)
      : roster_(roster), missed_(missed), heard_(roster.nodes.size()) {}

  std::uint64_t call() const { return missed_.call; }
  void add(shm::Node from, const TimeoutReport& report);
  bool is_complete() const;
  /// Nodes that have not reported are suspects too.
  StatusError conclude() const;

 private:
  const shm::Roster& roster_;
  const SubmissionReader::Deadline missed_;
  std::vector<bool> heard_;
  TimeoutReport all_;
};

}  // namespace huddle::daemon
