#pragma once

#include <deque>
#include <memory>

#include "libclient/call/copier.h"
#include "libclient/call/rank_context.h"
#include "libclient/group/queued_call.h"
#include "libclient/group/slice_stager.h"
#include "libclient/lane/lane.h"

namespace huddle::client {

/// Runs one rank's collectives, in order. It posts each to the submission queue. Then it either
/// does the call in the lane, or stages its private buffers for the daemon and collects the
/// completion. Only `try_fast_path` ever waits. The group's mutex guards it.
class CollectiveQueue {
 public:
  CollectiveQueue(RankContext& context, PeerMemory& peer_memory, bool uses_lane)
      : context_(context),
        lane_(context.queues(), context.unlocked_work(), peer_memory, uses_lane) {}

  const std::deque<std::shared_ptr<QueuedCall>>& pending() const { return pending_; }
  /// Whether some pending call cannot end unless `step` is called.
  bool needs_steps() const {
    return posted_ < pending_.size() || stager_.has_calls() || has_lane_calls();
  }
  /// Whether those steps are worth waking the progress thread for. Copying one last slice out is
  /// not: it takes less time than the wake-up, and no other rank waits for it.
  bool has_background_work() const;
  /// Whether some posted call is running in the lane, or may yet.
  bool has_lane_calls() const { return lane_calls_ != 0; }
  /// When the latest call was posted.
  Time last_post() const { return last_post_; }
  /// Of the calls that wait for the daemon, the one with the earliest deadline, or
  /// null.
  Operation* most_urgent() const;
  /// The pending call with this number, or null.
  Operation* find(std::uint64_t number) const;

  /// Numbers the call and queues it.
  void add(const std::shared_ptr<QueuedCall>& call);
  /// Tries to run a call in the lane from start to end, without queueing it. No call may be
  /// pending. It spins for the other ranks for a moment, unless `latest_start` has passed.
  /// If it returns false the other ranks may have seen the call, so it must be added before the
  /// mutex is released.
  bool try_fast_path(QueuedCall& call, Time latest_start) noexcept;
  /// Does a bounded amount of work, and returns whether there was any.
  bool step(Lock& lock);
  /// Posts the calls that are ready, and returns whether there were any. This is the only part of a
  /// step that may run during another thread's UnlockedWork.
  bool post();
  /// The word of another rank's for which the last step was waiting, if any. A thread that goes to
  /// sleep must watch it as well as the events.
  shm::Watches take_watches() { return lane_.take_watches(); }
  /// Takes a lone small asynchronous call far enough that it needs no progress thread.
  void avoid_progress_thread(Lock& lock);
  /// Gives the memory of the rank's slots back, for a group that is little used. No call may be
  /// pending.
  void release_memory() {
    if (!errors().are_none()) return;
    lane_.release_memory();
    // A NIC may have the pages registered.
    if (context_.roster().nodes.size() == 1)
      queues().segment().release_staging_slots(queues().local_rank());
  }
  /// Call this when the rank stops polling. The daemon is not woken for calls in the lane, and
  /// finds them only at its next heartbeat. That is too late for a short timeout, so this wakes it
  /// if a call has one.
  void ring_if_urgent() {
    if (std::exchange(is_urgent_, false)) queues().ring();
  }

 private:
  RankQueues& queues() const { return context_.queues(); }
  GroupErrors& errors() const { return context_.errors(); }

  void record_stream_event(QueuedCall& call);
  /// For the next call to be posted. Returns false if it must still wait for earlier calls.
  bool run_start_hook(QueuedCall& call, Lock& lock);
  bool may_post(const QueuedCall& call) const;
  /// Settles the call's buffers and staging slots. Returns false if it has to wait for a GPU.
  bool prepare(QueuedCall& call);
  bool has_failed(const QueuedCall& call) const;
  /// Advances the oldest call, which has a lane schedule. Returns whether there was any work.
  bool progress_lane(Lock& lock);
  /// Copies out what the daemon has finished, and ends the calls that it has completed. Returns
  /// whether there was any work.
  bool collect(Lock& lock);
  /// Stages the next slice of input, and returns whether it did. A call that may run in the lane is
  /// staged only if `is_speculative`.
  bool fill(Lock& lock, bool is_speculative);
  /// Fetches the result of a sparse call from the connection.
  std::optional<StatusError> deliver(QueuedCall& call, Lock& lock);
  void finish_oldest(const std::optional<StatusError>& error, Lock& lock);
  bool fail_pending(Lock& lock);

  RankContext& context_;
  SharedCopier copier_;
  SliceStager stager_{context_};
  Lane lane_;
  std::deque<std::shared_ptr<QueuedCall>> pending_;
  /// How many calls at the front of `pending_` have been posted.
  std::size_t posted_ = 0;
  /// How many pending calls have a lane schedule.
  std::size_t lane_calls_ = 0;
  /// One of those calls has a short timeout, and the daemon may not have seen it yet.
  bool is_urgent_ = false;
  Time last_post_;
  std::uint64_t next_number_ = 0;
};

}  // namespace huddle::client
