#pragma once

#include <deque>
#include <map>
#include <memory>

#include "daemon/jobs/job.h"

namespace huddle::daemon {

/// All of this node's jobs. A job lasts as long as its groups here, and a moment more, in which the
/// other nodes may still ask for its last calls.
class Jobs {
 public:
  /// `records` is null if none are to be kept.
  Jobs(const Token& self, EventLoop& loop, Network& network, const GroupHistory& history,
       RecordWriter* records);
  Jobs(const Jobs&) = delete;
  ~Jobs() { services_.network.set_job_listener(nullptr); }

  /// Finds or creates the job. It lasts as long as the result is held, but no longer than this.
  std::shared_ptr<Job> job_for(const shm::JobInfo& info, uid_t user);
  static void add(Job& job, JobGroup& group);
  void remove(const std::shared_ptr<Job>& job, JobGroup& group);

  /// Null if there is no such job.
  std::shared_ptr<Job> find(uid_t user, std::uint64_t id) const;
  bool is_recording() const;

 private:
  void on_message(const Token& from, const ForJob& message);
  void forget_old();

  const JobServices services_;
  std::map<std::pair<uid_t, std::uint64_t>, std::weak_ptr<Job>> jobs_;
  /// The jobs that have lost their last group, and until when each is kept.
  std::deque<std::pair<Time, std::shared_ptr<Job>>> lingering_;
  Timer forget_;
};

}  // namespace huddle::daemon
