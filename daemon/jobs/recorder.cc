#include "daemon/jobs/recorder.h"

#include "daemon/jobs/record_writer.h"

namespace huddle::daemon {
namespace {

/// For this long after a failure, those of the job's other groups count as its consequences.
constexpr std::chrono::seconds kAftermath{60};
/// All of a job's nodes notice a failure at once. Only so many of them ask all the others.
constexpr std::size_t kMaxGatheringNodes = 8;

}  // namespace

// The daemon may be killed as soon as its ranks have exited. So it first keeps its own part, but
// not in place of a whole record that another node has written to a shared folder.
Recorder::Recorder(LocalJob& job, Surveys& surveys)
    : job_(job), surveys_(surveys), keep_own_part_(job.services().loop, [this] {
        job_.catch_up();
        shm::JobStatus own = job_.status(SurveyRequest::Purpose::kReport);
        const bool is_whole = own.nodes.size() == 1;
        job_.services().records->keep(std::move(own), error_, /*replaces=*/is_whole);
        if (!is_whole && job_.own_place() < kMaxGatheringNodes) gather();
      }) {}

void Recorder::on_failure(StatusError error, Time group_created) {
  const Time now = Clock::now();
  if (job_.services().records == nullptr ||
      (group_created < failed_at_ && now < failed_at_ + kAftermath)) {
    return;
  }
  error_ = std::move(error);
  failed_at_ = now;
  survey_.reset();
  keep_own_part_.set(Time());
}

// The record of a job that has failed says more, unless the job has made new groups since.
void Recorder::on_stuck() {
  if (job_.services().records == nullptr || is_busy() || failed_at_ > job_.last_joined()) return;
  error_.reset();
  gather();
}

void Recorder::on_moved_on() {
  if (job_.services().records == nullptr || error_) return;
  survey_.reset();
  job_.services().records->remove(job_.info(), job_.user());
}

void Recorder::gather() {
  survey_.emplace(surveys_, SurveyRequest::Purpose::kReport, [this](shm::JobStatus status, bool) {
    job_.services().records->keep(std::move(status), error_, /*replaces=*/true);
    survey_.reset();
  });
}

}  // namespace huddle::daemon
