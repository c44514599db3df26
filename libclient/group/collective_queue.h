#pragma once

#include <deque>
#include <memory>

#include "libclient/call/copier.h"
#include "libclient/call/rank_context.h"
#include "libclient/group/queued_call.h"
#include "libclient/group/slice_stager.h"
#include "libclient/lane/lane.h"

namespace huddle::client {

/// Moves one rank's collectives over the board, in order. It posts each, and then either takes it
/// across the lane, or copies its private buffers through the staging slots and collects the
/// daemon's verdict. Only `dash` waits. The group's mutex guards it.
class CollectiveQueue {
 public:
  CollectiveQueue(RankContext& context, bool uses_lane)
      : context_(context), lane_(context.queues(), context.unlocked_work(), uses_lane) {}

  const std::deque<std::shared_ptr<QueuedCall>>& pending() const { return pending_; }
  /// Whether some pending call cannot end unless `step` is called.
  bool needs_steps() const {
    return posted_ < pending_.size() || stager_.has_calls() || has_lane_calls();
  }
  /// Whether that is worth waking a thread for. To copy out one slice takes less time than that,
  /// and no other rank waits for it.
  bool has_background_work() const;
  /// Whether some call that is on the board may be the lane's.
  bool has_lane_calls() const { return lane_calls_ != 0; }
  Time last_post() const { return last_post_; }
  /// The earliest deadline on the board.
  const Operation* most_urgent() const;

  /// Numbers the call and queues it.
  void add(const std::shared_ptr<QueuedCall>& call);
  /// For a repeated call while none is pending: bids for it, and ends it there and then if it can,
  /// which it reports. Otherwise the call must be added before the mutex is released.
  bool try_fast_path(QueuedCall& call, Time latest_start, Duration spin_time);
  /// Does a bounded piece of work, and reports whether there was any.
  bool step(Lock& lock);
  /// The part of a step that may run while the station is busy.
  bool post();
  /// What else than an event would give the last step more to do.
  shm::WatchedWord take_watched_word() { return lane_.take_watched_word(); }
  /// Does what spares an asynchronous call a progress thread.
  void avoid_progress_thread(Lock& lock);
  /// For when the rank stops watching its calls. The daemon finds the lane's at its next pulse,
  /// which is too late to keep a short timeout.
  void ring_if_urgent() {
    if (std::exchange(is_urgent_, false)) queues().ring();
  }

 private:
  RankQueues& queues() const { return context_.queues(); }
  GroupErrors& errors() const { return context_.errors(); }

  bool may_post(const QueuedCall& call) const;
  /// False if the call has to wait for a GPU.
  bool prepare(QueuedCall& call);
  bool has_failed(const QueuedCall& call) const;
  bool progress_lane(Lock& lock);
  bool collect(Lock& lock);
  /// Calls that may be the lane's are staged only `is_speculative`.
  bool fill(Lock& lock, bool is_speculative);
  std::optional<StatusError> deliver(QueuedCall& call, Lock& lock);
  void finish_oldest(const std::optional<StatusError>& error);
  bool fail_pending();

  RankContext& context_;
  SharedCopier copier_;
  SliceStager stager_{context_};
  Lane lane_;
  std::deque<std::shared_ptr<QueuedCall>> pending_;
  /// How many of `pending_` are on the board.
  std::size_t posted_ = 0;
  std::size_t lane_calls_ = 0;
  /// One of those has a short timeout, of which the daemon may not know.
  bool is_urgent_ = false;
  Time last_post_;
  std::uint64_t next_number_ = 0;
};

}  // namespace huddle::client
