#include "libclient/call/rank_context.h"

#include "libclient/process/standard_error.h"

namespace huddle::client {

RankContext::RankContext(shm::Roster roster, int rank, std::shared_ptr<Connection> daemon,
                         const shm::ControlSegmentReady& ready)
    : roster_(std::move(roster)),
      rank_(rank),
      daemon_(std::move(daemon)),
      peer_timeout_(ready.peer_timeout_ms),
      // The braces fix the order: the connection has the doorbell only once the segment is taken.
      queues_{daemon_->take_control_segment(), ready.size, ready.local_rank, daemon_->doorbell()} {}

shm::BufferRef RankContext::refer_to(const Buffer& buffer) {
  if (buffer.is_exported()) {
    return {buffer.device->export_id, gpu::address_of(buffer.data) - buffer.device->base};
  }
  if (!buffer.allocation) return {shm::BufferRef::kStaged, 0};
  Segment& segment = *buffer.allocation->segment;
  segment.share_with(daemon_);
  queues().submissions().heap_releases.store(heap_releases.load(), std::memory_order_relaxed);
  return {segment.id(), static_cast<std::uint64_t>(buffer.data - segment.data())};
}

StatusError RankContext::explain(const Operation& operation, const StatusError& error) const {
  return roster_.explain(error, operation.title() + " in group " + quote(roster_.name));
}

void RankContext::report_if_unseen(const Operation& operation) {
  // If collectives fail already, the next one shows the cause. It may only be that a rank has left,
  // after which the others must still be able to send to each other.
  if (!operation.is_abandoned || !operation.error || errors_.collectives_error() || unseen_error_) {
    return;
  }
  queues_.request_abort(shm::AbortReason::kErrorUnseen);
  unseen_error_ = roster_.blame({shm::Rank{rank_}}, HUDDLE_ERROR_ABORTED, shm::kErrorUnseenReason);
}

std::optional<StatusError> RankContext::outcome_of(const Operation& operation,
                                                   const std::optional<StatusError>& error) const {
  if (!error && !unseen_error_) return std::nullopt;
  return explain(operation, error ? *error : *unseen_error_);
}

void RankContext::warn(Operation& operation, Duration waited, std::string_view text) {
  operation.warned_wait_began = Clock::now() - waited;
  print_warning(text);
}

void RankContext::announce_end_of_wait(Operation& operation) const {
  const Time began = std::exchange(operation.warned_wait_began, kNever);
  if (!operation.error) print_warning(roster_.job.has_moved_on(Clock::now() - began));
}

void RankContext::finish(Operation& operation, const std::optional<StatusError>& error) {
  if (error || unseen_error_) {
    operation.error = std::make_unique<StatusError>(*outcome_of(operation, error));
  }
  report_if_unseen(operation);
  if (operation.warned_wait_began != kNever) announce_end_of_wait(operation);
  if (operation.adopted) --adopted_;
  stream_events_.release(operation);
  operation.done.store(true, std::memory_order_release);
  operation.notification.send();
}

}  // namespace huddle::client
