#pragma once

#include "daemon/jobs/stuck_warning.h"

namespace huddle::daemon {

/// One job on this node. A job runs no calls. It only explains them, across all of its groups:
///
/// - LocalJob: what this node knows of it.
/// - Surveys: what the other nodes know.
/// - Recorder: keeps its last calls when it fails.
/// - StuckWarning: prints why it is stuck.
class Job {
 public:
  Job(const JobServices& services, shm::JobInfo info, uid_t user)
      : local(services, std::move(info), user),
        surveys(local, [this](const Token& claimant) { return warning.objects_to(claimant); }),
        recorder(local, surveys),
        warning(local, surveys, recorder) {}
  Job(const Job&) = delete;

  LocalJob local;
  Surveys surveys;
  Recorder recorder;
  StuckWarning warning;
};

}  // namespace huddle::daemon
