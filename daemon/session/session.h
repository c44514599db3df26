#pragma once

#include <functional>
#include <optional>

#include "daemon/cuda/group_gpu.h"
#include "daemon/engine/engine.h"
#include "daemon/p2p/engine.h"
#include "daemon/session/p2p_accounting.h"
#include "daemon/session/services.h"
#include "daemon/session/submission_reader.h"

namespace huddle::daemon {

/// Runs one group's calls on this node. It passes what the ranks post in the control segment to the
/// collective Engine and the P2pEngine, and publishes the completions.
class Session {
 public:
  /// `members` is by local rank. `wake` is called when a rank rings the doorbell, and when work on
  /// a GPU has ended.
  Session(const Services& services, const shm::Roster& roster, Node self,
          const std::vector<Member*>& members, Account& account, const Share& share, Routes& routes,
          GroupStats& stats, const std::function<void()>& wake);

  void hand_out_control_segment(const Token& group, Timeouts::Milliseconds peer_timeout);
  void mark_dropped(std::size_t local_rank) {
    control_segment().submission_queue(local_rank).is_dropped.store(1);
  }
  void heartbeat() {
    control_segment().completion_queue().heartbeat.store(++heartbeats_, std::memory_order_relaxed);
  }
  shm::Doorbell& doorbell() { return control_segment().completion_queue().doorbell; }

  /// Does whatever can be done without waiting, and returns whether there was anything. It
  /// completes no collective from number `limit` on. What it throws must fail the group.
  bool advance(Time now, std::uint64_t limit);
  /// Brings the statistics and the metrics up to date with the calls that have ended in the lane.
  void record_lane_calls();
  /// Releases the buffers of pending collectives, and then fails those and all later ones. If a GPU
  /// or the transport is still working on the buffers, the ranks are told by a later `advance`.
  void fail_collectives(const StatusError& cause);
  /// The same for all calls. `p2p` must not be used afterwards.
  void fail(const StatusError& cause);

  /// See FrameSink.
  void on_frame(Node from, const FrameHeader& header, ScratchPool::Lease payload);
  /// Tells the ranks how much the paths to the other nodes hold, before their first call.
  void measure_window();

  std::uint64_t completed() const { return completed_; }
  const shm::ControlSegment& control_segment() const { return local_ranks_.control_segment(); }
  bool has_aborted_rank() const { return local_ranks_.has_aborted_rank(); }
  bool has_lane() const { return control_segment().has_lane(); }
  bool collectives_failed() const { return !engine_; }
  /// Whether the rank has had a call fail, because the group has failed or a rank has left it.
  bool has_failed_a_call_of(std::size_t local_rank) const {
    return stats_.has_failed_wait(local_rank) ||
           (collectives_failed() &&
            control_segment().submission_queue(local_rank).posted.load() > completed_);
  }
  /// Whether it waits for something that no event announces, and so must be polled.
  bool needs_polling() const {
    return (engine_ && engine_->is_computing()) || frame_matcher_.routes().is_draining();
  }
  P2pEngine& p2p() { return *p2p_; }

  /// The earliest deadline among the calls that `advance` has read since this was last called.
  Time take_new_deadline() { return std::exchange(new_deadline_, kNever); }
  /// Moves the deadlines of the pending calls back, though none beyond a whole timeout from now.
  void postpone_deadlines(Duration delay, Time now);
  /// Since when some call has been waiting that may need the node, or kNever.
  Time waiting_since(Node node) const;
  /// The earliest deadline of any pending collective.
  SubmissionReader::Deadline earliest_deadline() const;
  /// Why the rank's own library rejected its part of the oldest collective, if it did. The other
  /// ranks may not have made that call yet.
  std::optional<StatusError> pending_rejection(std::size_t local_rank) const;
  /// Which of this node's ranks are holding up the collective. See TimeoutDiagnosis.
  TimeoutReport report_on(std::uint64_t call, Time now) const;
  /// Adds stalls, and pending p2p requests and their waits, to the statuses, which are by local
  /// rank.
  void describe(std::vector<shm::RankStatus>& ranks, Time now) const;
  /// Lets collectives begin only for as long as a call that has been made by `now` is pending.
  void drain(Time now) { draining_since_ = now; }
  /// Whether drain() has been called, and no call from before it is pending.
  bool has_drained() const;

 private:
  bool advance_collectives(Time now);
  void follow_lane();
  void wake_all_ranks();
  /// Returns whether that gives the ranks more room in their timing rings.
  bool publish_recorded();
  bool publish_collectives(std::uint64_t limit);
  void complete(NodeCall& call);
  void count_gpu_reduction(const NodeCall& call);
  void record(NodeCall& call, huddle_status status);
  bool count_failed_calls();
  bool publish_errors();
  void publish_window();
  /// Whether a GPU or the transport may still touch the buffers of a call that has been given up.
  bool is_releasing_buffers() const {
    return gpu_.is_draining() || frame_matcher_.routes().is_draining();
  }

  metrics::Metrics& metrics_;
  GroupStats& stats_;
  const GroupLayout layout_;
  cuda::GroupGpu gpu_;
  LocalRanks local_ranks_;
  Descriptor doorbell_;
  Watch doorbell_watch_;

  FrameMatcher frame_matcher_;
  /// These two exist until collectives have failed.
  std::optional<SubmissionReader> reader_;
  std::optional<Engine> engine_;
  std::optional<P2pEngine> p2p_;
  P2pAccounting p2p_accounting_{local_ranks_, stats_, metrics_};

  std::uint64_t completed_ = 0;
  std::uint64_t recorded_ = 0;
  std::uint64_t progress_ = 0;
  std::uint32_t heartbeats_ = 0;
  std::uint32_t window_ = 0;
  Time new_deadline_ = kNever;
  Time last_advance_;
  Time draining_since_ = kNever;
  huddle_status collectives_status_ = HUDDLE_OK;
  /// Errors that the ranks have not been told of yet, because their buffers are still in use.
  std::optional<StatusError> unpublished_collectives_error_;
  std::optional<StatusError> unpublished_group_error_;
  std::uint64_t failures_counted_ = 0;
};

}  // namespace huddle::daemon
