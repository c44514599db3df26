#include "daemon/groups/failure_state.h"

namespace huddle::daemon {
namespace {

/// A rank may die just after its last receive. The acknowledgement of that send is then still on
/// the link, and the news of the death, which takes the control connection, can overtake it.
constexpr std::chrono::milliseconds kAckGrace{100};
constexpr std::size_t kMaxCauseBytes = 4096;

}  // namespace

void FailureState::stop() {
  is_stopped_ = true;
  session_ = nullptr;
  ack_grace_.set(kNever);
}

void FailureState::fail(StatusError cause) {
  ack_grace_.set(kNever);
  awaits_node_0_ = false;
  schedule(group_error_, {session_ != nullptr ? session_->completed() : 0, std::move(cause)});
}

void FailureState::fail_when_node_0_answers(StatusError cause) {
  awaits_node_0_ = true;
  schedule(group_error_, {0, std::move(cause)});
}

void FailureState::on(const Ended& ended) {
  if (ended.collectives_error)
    schedule_collectives_error(ended.completed, *ended.collectives_error);
  if (session_ != nullptr && !group_error_ && session_->p2p().has_pending_sends()) {
    ack_grace_.set_after(kAckGrace);
  }
  schedule(group_error_, {ended.completed, ended.cause});
}

void FailureState::schedule(std::optional<PendingFailure>& current, PendingFailure failure) {
  if (is_stopped_) return;
  if (starts_before_failing_) owner_.start();
  // The cause may come from another node, and is passed on in a message of limited size.
  if (!is_failure(failure.cause.status)) failure.cause.status = HUDDLE_ERROR_SYSTEM;
  failure.cause.message.resize(std::min(failure.cause.message.size(), kMaxCauseBytes));
  if (!current || failure.completed < current->completed) current = std::move(failure);
  apply();
}

void FailureState::apply() {
  if (is_stopped_) return;
  if (session_ == nullptr) {
    if (group_error_ && !awaits_node_0_) owner_.end_in_failure(group_error_->cause);
    return;
  }
  const auto is_due = [this](const std::optional<PendingFailure>& failure) {
    return failure &&
           (session_->completed() >= failure->completed || session_->collectives_failed());
  };
  if (is_due(collectives_error_)) session_->fail_collectives(collectives_error_->cause);
  if (is_due(group_error_) && ack_grace_.when() == kNever) {
    owner_.end_in_failure(group_error_->cause);
  }
}

}  // namespace huddle::daemon
