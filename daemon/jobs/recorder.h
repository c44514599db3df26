#pragma once

#include <optional>

#include "daemon/jobs/survey.h"

namespace huddle::daemon {

/// Decides when a job's record is kept. That is at its first failure, and also while it is stuck,
/// because a scheduler that ends a stuck job may kill its daemons with it.
class Recorder {
 public:
  Recorder(LocalJob& job, Surveys& surveys);

  /// A call, a group or a join has failed. See LocalJob::add_failure.
  void on_failure(const StatusError& error, const std::vector<std::int32_t>& victims, Time since);
  void on_stuck();
  /// The wait of `on_stuck` has ended.
  void on_wait_over();
  /// Whether a record is still being gathered.
  bool is_busy() const { return survey_ || keep_own_part_.when() != kNever; }

 private:
  void keep_own_part();
  void gather_failure();
  void keep_failure(shm::JobStatus status) const;

  LocalJob& job_;
  Surveys& surveys_;
  /// When the failure that has been recorded last was noticed, and the earliest that a failure on
  /// another node can be its cause.
  Time failed_at_ = Time::min();
  Time causes_since_;
  Time stuck_at_ = Time::min();
  std::optional<Survey> survey_;
  Timer keep_own_part_;
};

}  // namespace huddle::daemon
