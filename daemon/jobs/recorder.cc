#include "daemon/jobs/recorder.h"

#include "daemon/jobs/record_writer.h"

namespace huddle::daemon {
namespace {

/// For this long after a failure, those of the job's other groups count as its consequences.
constexpr std::chrono::seconds kAftermath{60};
/// All of a job's nodes notice a failure at once. Only so many of them ask all the others.
constexpr std::size_t kMaxGatheringNodes = 8;

}  // namespace

using diagnosis::RecordKind;

Recorder::Recorder(LocalJob& job, Surveys& surveys)
    : job_(job),
      surveys_(surveys),
      keep_own_part_(job.services().loop, [this] { keep_own_part(); }) {}

void Recorder::on_failure(const StatusError& error, const std::vector<std::int32_t>& victims,
                          Time since) {
  job_.add_failure(error, victims, since);
  const Time now = Clock::now();
  if (job_.services().records == nullptr || (since < failed_at_ && now < failed_at_ + kAftermath)) {
    return;
  }
  failed_at_ = now;
  causes_since_ = std::max(since, now - kAftermath);
  survey_.reset();
  keep_own_part_.set(Time());
}

// The daemon may be killed as soon as its ranks have exited, so it first keeps its own part.
void Recorder::keep_own_part() {
  job_.catch_up();
  shm::JobStatus own = job_.status(SurveyRequest::Purpose::kReport);
  if (own.nodes.size() > 1) keep_failure(std::move(own));
  if (job_.is_among_first(kMaxGatheringNodes)) gather_failure();
}

// If this failure is the consequence of another, some node has seen that one by now.
void Recorder::gather_failure() {
  survey_.emplace(surveys_, SurveyRequest::Purpose::kReport, [this](shm::JobStatus status, bool) {
    keep_failure(std::move(status));
    job_.services().records->remove(job_.info(), job_.user(), RecordKind::kStuck);
    survey_.reset();
  });
}

void Recorder::keep_failure(shm::JobStatus status) const {
  const std::int64_t oldest = status.now - causes_since_.time_since_epoch().count();
  for (shm::JobNode& node : status.nodes) {
    std::erase_if(node.failures, [&](const shm::JobFailure& it) { return it.age > oldest; });
  }
  job_.services().records->keep(std::move(status), RecordKind::kFailed);
}

// The record of a job that has failed says more, unless the job has made new groups since.
void Recorder::on_stuck() {
  if (job_.services().records == nullptr || is_busy() || failed_at_ > job_.last_joined()) return;
  stuck_at_ = Clock::now();
  survey_.emplace(surveys_, SurveyRequest::Purpose::kReport, [this](shm::JobStatus status, bool) {
    for (shm::JobNode& node : status.nodes) node.failures.clear();
    job_.services().records->keep(std::move(status), RecordKind::kStuck);
    survey_.reset();
  });
}

// After a failure, the record of the wait stays until that of the failure is whole.
void Recorder::on_wait_over() {
  if (stuck_at_ <= failed_at_) return;
  survey_.reset();
  job_.services().records->remove(job_.info(), job_.user(), RecordKind::kStuck);
}

}  // namespace huddle::daemon
