#include "daemon/jobs/jobs.h"

#include <algorithm>

namespace huddle::daemon {
namespace {

constexpr std::chrono::seconds kLinger{3};

}  // namespace

Jobs::Jobs(const Token& self, EventLoop& loop, Network& network, const GroupHistory& history,
           RecordWriter* records)
    : services_{self, loop, network, history, records}, forget_(loop, [this] { forget_old(); }) {
  network.set_job_listener(
      [this](const Token& from, const ForJob& message) { on_message(from, message); });
}

std::shared_ptr<Job> Jobs::job_for(const shm::JobInfo& info, uid_t user) {
  std::shared_ptr<Job> job = find(user, info.id);
  if (job) return job;
  forget_old();
  jobs_[{user, info.id}] = job = std::make_shared<Job>(services_, info, user);
  return job;
}

void Jobs::add(Job& job, JobGroup& group) {
  job.local.add(group);
  job.warning.on_waits_changed();
}

void Jobs::remove(const std::shared_ptr<Job>& job, JobGroup& group) {
  job->local.remove(group);
  job->warning.on_waits_changed();
  if (!job->local.groups().empty()) return;
  lingering_.emplace_back(Clock::now() + kLinger, job);
  forget_.set(lingering_.front().first);
}

void Jobs::forget_old() {
  const Time now = Clock::now();
  while (!lingering_.empty() && lingering_.front().first <= now) lingering_.pop_front();
  std::erase_if(jobs_, [](const auto& it) { return it.second.expired(); });
  if (!lingering_.empty()) forget_.set(lingering_.front().first);
}

std::shared_ptr<Job> Jobs::find(uid_t user, std::uint64_t id) const {
  const auto found = jobs_.find({user, id});
  return found != jobs_.end() ? found->second.lock() : nullptr;
}

bool Jobs::is_recording() const {
  return std::ranges::any_of(jobs_, [](const auto& it) {
    const std::shared_ptr<Job> job = it.second.lock();
    return job && job->recorder.is_busy();
  });
}

void Jobs::on_message(const Token& from, const ForJob& message) {
  const std::shared_ptr<Job> job = find(message.to_user, message.job);
  if (job && job->local.is_at(from, message.from_user)) {
    std::visit([&](const auto& content) { job->surveys.on(from, content); }, message.message);
  } else if (const auto* request = std::get_if<SurveyRequest>(&message.message)) {
    services_.network.send_to_job(from, {message.job, message.to_user, message.from_user,
                                         std::vector{SurveyAnswer{request->id, {services_.self}}}});
  }
}

}  // namespace huddle::daemon
