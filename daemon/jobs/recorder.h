#pragma once

#include <optional>

#include "daemon/jobs/survey.h"

namespace huddle::daemon {

/// Decides when a job's record is kept. That is at its first failure, and also while it is stuck,
/// because a scheduler that ends a stuck job may kill its daemons with it.
class Recorder {
 public:
  Recorder(LocalJob& job, Surveys& surveys);

  /// A call or a group has failed. The culprit is a global rank, and `group_created` is when that
  /// group came to this node.
  void on_failure(StatusError error, Time group_created);
  void on_stuck();
  /// The wait of `on_stuck` has ended, and not in a failure.
  void on_moved_on();
  /// Whether a record is still being gathered.
  bool is_busy() const { return survey_ || keep_own_part_.when() != kNever; }

 private:
  void gather();

  LocalJob& job_;
  Surveys& surveys_;
  /// The failure that has been recorded last, and when.
  std::optional<StatusError> error_;
  Time failed_at_ = Time::min();
  std::optional<Survey> survey_;
  Timer keep_own_part_;
};

}  // namespace huddle::daemon
