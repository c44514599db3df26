#include "libclient/call/rank_context.h"

namespace huddle::client {

RankContext::RankContext(const shm::Roster& its_roster, int its_rank,
                         const std::shared_ptr<Connection>& its_daemon,
                         const shm::ControlSegmentReady& ready)
    : roster(its_roster),
      rank(its_rank),
      daemon(*its_daemon),
      control_segment(daemon.take_control_segment(), ready.size),
      local_rank(ready.local_rank),
      submission_queue(control_segment.submission_queue(ready.local_rank)),
      completion_queue(control_segment.completion_queue()),
      group_id(ready.group),
      stream_events(its_daemon, {control_segment.slot(ready.local_rank, 0),
                                 shm::kWindow * control_segment.slot_bytes()}),
      longest_silence(ready.longest_silence_ms),
      connection_(its_daemon),
      last_check_(Clock::now()) {}

RankContext::UnlockedScope::UnlockedScope(RankContext& context, Lock& lock)
    : context_(context), lock_(lock) {
  context_.busy_ = true;
  lock_.unlock();
}

RankContext::UnlockedScope::~UnlockedScope() {
  lock_.lock();
  context_.busy_ = false;
  if (std::exchange(context_.has_deferred_thread_, false))
    context_.completion_queue.events.signal();
}

shm::BufferRef RankContext::refer_to(const Buffer& buffer) {
  if (buffer.is_exported()) {
    return {buffer.device->export_id, gpu::address_of(buffer.data) - buffer.device->base};
  }
  if (!buffer.allocation) return {shm::BufferRef::kStaged, 0};
  Segment& segment = *buffer.allocation->segment;
  segment.share_with(connection_);
  return {segment.id(), static_cast<std::uint64_t>(buffer.data - segment.data())};
}

bool RankContext::admit(Operation& operation, std::initializer_list<Buffer*> buffers) {
  if (operation.stream_event == nullptr) return true;
  if (stream_events.admit(operation, buffers)) {
    stop_holding(operation);
    return true;
  }
  const Time now = Clock::now();
  if (held_.insert(&operation).second) {
    holding_since_ = now;
    submission_queue.awaits_gpu.store(1, std::memory_order_relaxed);
    operation.deadline = deadline_after(now, operation.timeout_ms);
    // A thread that is asleep has to start polling.
    completion_queue.events.signal();
  }
  if (now >= operation.deadline) request_abort(shm::AbortReason::kGpuOverdue);
  return false;
}

void RankContext::stop_holding(const Operation& operation) {
  if (held_.erase(&operation) != 0 && held_.empty()) {
    submission_queue.awaits_gpu.store(0, std::memory_order_relaxed);
  }
}

Time RankContext::next_poll(Time now) const {
  using namespace std::chrono_literals;
  if (held_.empty()) return kNever;
  return now + std::clamp<Duration>((now - holding_since_) / 16, 20us, 5ms);
}

void RankContext::poll_status() {
  if (group_error_ && !gave_up_) return;
  const bool failed = completion_queue.group_failed.load(std::memory_order_acquire) != 0;
  if ((!collectives_error_ || failed) &&
      completion_queue.collectives_failed.load(std::memory_order_acquire) != 0) {
    collectives_error_ = completion_queue.collectives_error.get();
  }
  if (failed) {
    group_error_ = completion_queue.group_error.get();
    released_ = true;
    gave_up_ = false;
  }
}

std::optional<StatusError> RankContext::check_heartbeat(Time now) {
  if (daemon.closed()) {
    // A daemon that lives says so on the board before it hangs up.
    const bool has_dropped_rank = submission_queue.is_dropped.load() != 0;
    return StatusError(
        HUDDLE_ERROR_DAEMON_LOST,
        daemon.describe() + (has_dropped_rank ? " has stopped, or dropped this rank" : " died"));
  }
  const std::uint32_t heartbeat = completion_queue.heartbeat.load(std::memory_order_relaxed);
  // A long gap counts for little: the whole machine, or the whole job, may have been paused.
  const auto gap = std::min<Duration>(now - std::exchange(last_check_, now), longest_silence / 4);
  silence_ = std::exchange(last_heartbeat_, heartbeat) == heartbeat ? silence_ + gap : Duration();
  if (silence_ < longest_silence) return std::nullopt;
  return StatusError(HUDDLE_ERROR_DAEMON_LOST, concat(daemon.describe(), " has been frozen for ",
                                                      in_seconds(longest_silence.count())));
}

void RankContext::request_abort(shm::AbortReason why) {
  if (submission_queue.abort_reason.load() == shm::AbortReason::kNo)
    submission_queue.abort_reason.store(why);
  ring();
}

void RankContext::give_up(const StatusError& reason, bool released) {
  // The daemon's own account is better, if it gave one. The next step finds it.
  if (!group_error_ && completion_queue.group_failed.load(std::memory_order_acquire) == 0) {
    if (!collectives_error_) collectives_error_ = reason;
    group_error_ = reason;
    released_ = released;
    gave_up_ = true;
  }
  completion_queue.events.signal();
}

StatusError RankContext::unless_unconfirmed(StatusError error,
                                            std::initializer_list<const Buffer*> buffers) {
  // Work on a GPU may outlast even the daemon's death.
  const auto may_be_in_use = [this](const Buffer* buffer) {
    return (buffer->allocation && !released_) || (buffer->is_exported() && gave_up_);
  };
  if (std::none_of(buffers.begin(), buffers.end(), may_be_in_use)) return error;
  for (const Buffer* buffer : buffers) quarantine(buffer->allocation);
  left_unconfirmed_ = true;
  error.status = HUDDLE_ERROR_UNCONFIRMED;
  error.message += ". The daemon may still read or write the call's buffers";
  return error;
}

StatusError RankContext::explain(const Operation& operation, const StatusError& error) const {
  return roster.explain(error, operation.title() + " in group " + quote(roster.name));
}

void RankContext::report_if_unseen(const Operation& operation) {
  // After a rank has left, the others may still send to each other, and every collective fails.
  if (!operation.is_abandoned || !operation.error || collectives_error_ || unseen_error_) return;
  request_abort(shm::AbortReason::kErrorUnseen);
  unseen_error_ = roster.blame({shm::Rank{rank}}, HUDDLE_ERROR_ABORTED, shm::kErrorUnseenReason);
}

void RankContext::finish(Operation& operation, const std::optional<StatusError>& error) {
  if (error || unseen_error_) operation.error = explain(operation, error ? *error : *unseen_error_);
  report_if_unseen(operation);
  if (operation.adopted) --adopted;
  if (operation.stream_event != nullptr) stop_holding(operation);
  stream_events.release(operation);
  operation.done.store(true, std::memory_order_release);
  operation.notification.send();
}

}  // namespace huddle::client
