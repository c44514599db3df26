#pragma once

#include <functional>
#include <optional>

#include "daemon/cuda/group_gpu.h"
#include "daemon/engine/engine.h"
#include "daemon/p2p/engine.h"
#include "daemon/session/services.h"
#include "daemon/session/submission_reader.h"

namespace huddle::daemon {

/// A group's board on this node, with the engine and the post office behind it: takes calls from
/// the one to the others, and verdicts back.
class Session {
 public:
  /// `wake` is called when a rank has posted to a board that is not being polled, and when work on
  /// a GPU has ended.
  Session(const Services& services, const shm::Roster& roster, Node self,
          const std::vector<Member*>& members, Account& account, const Share& share, Routes& routes,
          GroupStats& stats, const std::function<void()>& wake);

  void hand_out_control_segment(const Token& group, const Timeouts& timeouts);
  void mark_dropped(std::size_t local_rank) {
    control_segment().submission_queue(local_rank).is_dropped.store(1);
  }
  void heartbeat() {
    control_segment().completion_queue().heartbeat.store(++heartbeats_, std::memory_order_relaxed);
  }
  shm::Doorbell& doorbell() { return control_segment().completion_queue().doorbell; }

  /// Does what can be done now, completing no collective from `limit` on, and reports whether there
  /// was anything. Throws what should fail the group.
  bool advance(Time now, std::uint64_t limit);
  /// Lets go of the buffers of collectives that are not complete, then fails those and later ones.
  /// If a GPU is still at work on them, the ranks are told by a later `advance`.
  void fail_collectives(const StatusError& cause);
  /// The same for all calls. The post office is gone afterwards.
  void fail(const StatusError& cause);

  /// As in FrameSink.
  std::byte* recv_buffer(Node from, const FrameHeader& header);
  void on_recv(Node from, const FrameHeader& header);

  std::uint64_t completed() const { return completed_; }
  bool has_lane() const { return control_segment().has_lane(); }
  bool collectives_failed() const { return !engine_; }
  bool is_computing() const { return engine_ && engine_->is_computing(); }
  P2pEngine& p2p() { return *p2p_; }

  /// The earliest deadline among the calls that `advance` has read since this was last called.
  Time take_new_deadline() { return std::exchange(new_deadline_, kNever); }
  /// Among collectives.
  SubmissionReader::Deadline earliest_deadline() const;
  /// What was wrong with a seat's part in the oldest collective, which others may not have made
  /// yet.
  std::optional<StatusError> pending_rejection(std::size_t local_rank) const;
  TimeoutReport report_on(std::uint64_t call, Time now) const;
  /// Adds what the logbook does not know to the statuses of the seats.
  void describe(std::vector<shm::RankStatus>& ranks, Time now) const;
  /// Whether any call that was made by then is pending.
  bool has_calls_from(Time then) const;

 private:
  const shm::ControlSegment& control_segment() const { return local_ranks_.control_segment(); }
  bool advance_collectives(Time now);
  void follow_lane();
  bool publish_collectives(std::uint64_t limit);
  void complete(NodeCall& call);
  void record(NodeCall& call, huddle_status status);
  bool count_failed_calls();
  bool publish_errors();

  metrics::Metrics& metrics_;
  GroupStats& stats_;
  const GroupLayout layout_;
  cuda::GroupGpu gpu_;
  LocalRanks local_ranks_;
  Descriptor doorbell_;
  Watch doorbell_watch_;

  FrameMatcher frame_matcher_;
  /// Both until collectives are closed.
  std::optional<SubmissionReader> reader_;
  std::optional<Engine> engine_;
  std::optional<P2pEngine> p2p_;

  std::uint64_t completed_ = 0;
  std::uint64_t progress_ = 0;
  std::uint32_t heartbeats_ = 0;
  Time new_deadline_ = kNever;
  Time last_advance_;
  huddle_status collectives_status_ = HUDDLE_OK;
  /// Until they are on the board.
  std::optional<StatusError> unpublished_collectives_error_;
  std::optional<StatusError> unpublished_group_error_;
  std::uint64_t failures_counted_ = 0;
};

}  // namespace huddle::daemon
