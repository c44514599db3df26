#pragma once

#include "daemon/jobs/job.h"

namespace huddle::daemon {

/// A rank's wait in a join, which counts among its job's waits for as long as this exists.
class PendingJoin {
 public:
  /// `member` is the connection on which the rank is joining.
  PendingJoin(std::shared_ptr<Job> job, Member& member, const shm::WaitingToJoin& wait)
      : job_(std::move(job)), member_(member), rank_(wait.global_rank) {
    update(wait.wait);
  }
  PendingJoin(const PendingJoin&) = delete;
  ~PendingJoin() {
    job_->local.remove_join(member_);
    job_->warning.on_waits_changed();
  }

  void update(const shm::JoinWait& wait) {
    job_->local.set_join(member_, rank_, wait);
    job_->warning.on_waits_changed();
  }
  /// The error's culprit is a global rank.
  void fail(const StatusError& error) const {
    job_->recorder.on_failure(error, {rank_}, job_->local.last_joined());
  }

 private:
  const std::shared_ptr<Job> job_;
  Member& member_;
  const std::int32_t rank_;
};

}  // namespace huddle::daemon
