#include "libclient/bootstrap/attach.h"

namespace huddle::client {

PendingAttach::PendingAttach(std::shared_ptr<Connection> daemon, shm::Attach request)
    : daemon_(std::move(daemon)), request_(std::move(request)) {
  // The timeout can be short, because every rank on the roster was alive a moment ago.
  constexpr std::int64_t kMaxTimeoutMs = 60'000;
  std::int64_t& timeout_ms = request_.timeout_ms;
  timeout_ms = timeout_ms < 0 ? kMaxTimeoutMs : std::min(timeout_ms, kMaxTimeoutMs);
  // Let the daemon's timeout expire first, because it can say which ranks are missing.
  deadline_ = deadline_after(Clock::now(), timeout_ms) + std::chrono::seconds(3);
  daemon_->send(request_);
  answer_ = daemon_->expect<shm::Attached>(deadline_);
}

std::shared_ptr<Group> PendingAttach::await_everyone(const GroupOptions& options,
                                                     const std::function<void()>& check) && {
  const auto check_time_too = [&] {
    check();
    if (Clock::now() >= deadline_) {
      throw StatusError(HUDDLE_ERROR_DAEMON_LOST, daemon_->describe() + " does not answer");
    }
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
