#include "libclient/bootstrap/attach.h"

namespace huddle::client {

PendingAttach::PendingAttach(std::shared_ptr<Connection> daemon, shm::Attach request)
    : daemon_(std::move(daemon)), request_(std::move(request)) {
  shm::Roster kept = request_.round ? std::exchange(request_.roster, {}) : shm::Roster();
  daemon_->send(request_);
  if (request_.round) request_.roster = std::move(kept);
  answer_ = daemon_->expect<shm::Attached>(std::function([this] { check_time(); }));
}

void PendingAttach::check_time() {
  using std::chrono::milliseconds;
  waited_ += Connection::kCheckInterval;
  silence_ = daemon_->take_sign_of_life() ? Duration() : silence_ + Connection::kCheckInterval;
  // The daemon's limits must expire first, because it can say which ranks are missing.
  const auto grace = std::chrono::seconds(3);
  const milliseconds peer_timeout(std::max(request_.peer_timeout_ms, daemon_->peer_timeout_ms()));
  if (Time() + waited_ - grace >= deadline_after(Time(), request_.timeout_ms) ||
      silence_ - grace >= std::chrono::minutes(1) + peer_timeout) {
    throw StatusError(HUDDLE_ERROR_DAEMON_LOST, daemon_->describe() + " does not answer");
  }
}

std::shared_ptr<Group> PendingAttach::await_everyone(const GroupOptions& options,
                                                     const std::function<void()>& check) && {
  const auto check_time_too = [&] {
    check();
    check_time();
  };
  const auto rank = static_cast<int>(request_.rank);
  const auto blame = [rank, name = request_.roster.describe(request_.rank)](
                         huddle_status status, const std::string& reason) {
    return StatusError(status, concat(name, " ", reason), rank);
  };
  return enter_group(daemon_, std::move(request_.roster), rank, options, check_time_too, blame);
}

std::shared_ptr<Group> enter_group(
    const std::shared_ptr<Connection>& daemon, shm::Roster roster, int rank,
    const GroupOptions& options, const std::function<void()>& check,
    const std::function<StatusError(huddle_status, const std::string&)>& blame) {
  const auto withdraw = [&](huddle_status status, const std::string& reason) {
    StatusError cause = blame(status, "cannot take its place: " + reason);
    daemon->leave(cause);
    return cause;
  };
  const auto control_segment = daemon->expect<shm::ControlSegmentReady>(check);
  std::shared_ptr<Group> group;
  try {
    group = std::make_shared<Group>(std::move(roster), rank, control_segment, daemon, options);
  } catch (const StatusError& error) {
    throw withdraw(error.status, error.message);
  } catch (const std::bad_alloc&) {
    throw withdraw(HUDDLE_ERROR_QUOTA, "out of memory");
  }
  daemon->send(shm::ControlSegmentMapped{});
  daemon->expect<shm::Joined>(check);
  return group;
}

}  // namespace huddle::client
