#pragma once

#include "base/machine.h"
#include "shm/memory/control_segment.h"

namespace huddle::client {

/// One rank's view of its group's control segment: its own submission queue, the completion queue
/// that it shares with the node's other ranks, and the doorbell that wakes the daemon.
class RankQueues {
 public:
  /// Maps the segment. `doorbell` is an eventfd, which must stay open for as long as this is used.
  RankQueues(const Descriptor& segment, const shm::ControlSegmentSize& size, std::size_t local_rank,
             int doorbell)
      : segment_(segment, size),
        local_rank_(local_rank),
        local_ranks_(size.local_ranks),
        submissions_(segment_.submission_queue(local_rank)),
        completions_(segment_.completion_queue()),
        events_(segment_.sleeping_place(local_rank).events),
        doorbell_(doorbell) {}

  const shm::ControlSegment& segment() const { return segment_; }
  std::size_t local_rank() const { return local_rank_; }
  std::size_t local_ranks() const { return local_ranks_; }
  /// How long the node's ranks may need to have a turn each, if they share a few cores.
  Duration time_for_turns() const {
    return std::chrono::milliseconds(std::max<std::size_t>(1, local_ranks_ / shm::kMaxSetSize));
  }
  shm::SubmissionQueue& submissions() { return submissions_; }
  const shm::CompletionQueue& completions() const { return completions_; }
  /// What this rank sleeps on. Both the daemon and the ranks signal it.
  shm::EventCount& events() { return events_; }
  void wake_own_threads() { events_.signal(local_rank_); }
  std::byte* staging_slot(std::uint64_t number) const { return segment_.slot(local_rank_, number); }

  /// Nanoseconds outside any time namespace, as the daemon reads them.
  std::int64_t to_shared_clock(Time time) const {
    return (time.time_since_epoch() - clock_offset_).count();
  }

  /// Wakes the daemon if it is asleep. Call it after writing to the submission queue.
  void ring() { completions_.doorbell.ring(doorbell_); }
  bool is_daemon_awake() const { return !completions_.doorbell.is_armed(); }

  /// As shm::EventCount::sleep. Other ranks wake it if they write to a channel that it watches.
  void sleep(std::uint32_t seen, const shm::Watches& watches, Time deadline) {
    if (watches.awaited != 0) segment_.awaited(local_rank_).store(watches.awaited);
    if (watches.channels.empty()) return events().sleep(seen, watches, deadline, local_rank_);
    std::atomic<std::uint32_t>& sleepers = segment_.p2p_area(local_rank_).sleepers;
    ++sleepers;
    events().sleep(seen, watches, deadline, local_rank_);
    --sleepers;
  }

  /// Returns true to only the first of the node's ranks that calls it with this heartbeat.
  bool claim_warning_of(std::uint32_t heartbeat) {
    return completions_.heartbeat_warned_of.exchange(heartbeat + 1) != heartbeat + 1;
  }

  /// Asks the daemon to fail the group. Only the first reason that this rank gives is kept.
  void request_abort(shm::AbortReason reason) {
    if (submissions_.abort_reason.load() == shm::AbortReason::kNo) {
      submissions_.abort_reason.store(reason);
    }
    ring();
  }

 private:
  const shm::ControlSegment segment_;
  const std::size_t local_rank_;
  const std::size_t local_ranks_;
  shm::SubmissionQueue& submissions_;
  shm::CompletionQueue& completions_;
  shm::EventCount& events_;
  const int doorbell_;
  const Duration clock_offset_ = clock_offset();
};

}  // namespace huddle::client
