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
          const std::vector<Occupant>& occupants, Account& account, const Share& share,
          Routes& routes, Logbook& logbook, const std::function<void()>& wake);

  void hand_out_board(const Token& group, const Patience& patience);
  void mark_dropped(std::size_t seat) { board_.seat(seat).is_dropped.store(1); }
  void pulse() { board_.bulletin().pulse.store(++pulses_, std::memory_order_relaxed); }
  shm::Doorbell& doorbell() { return board_.bulletin().doorbell; }

  /// Does what can be done now, completing no collective from `limit` on, and reports whether there
  /// was anything. Throws what should fail the group.
  bool advance(Time now, std::uint64_t limit);
  /// Lets go of the buffers of collectives that are not complete, then fails those and later ones.
  /// If a GPU is still at work on them, the ranks are told by a later `advance`.
  void close(const StatusError& cause);
  /// The same for all calls. The post office is gone afterwards.
  void fail(const StatusError& cause);

  /// As in FrameSink.
  std::byte* landing(Node from, const FrameHeader& header);
  void landed(Node from, const FrameHeader& header);

  std::uint64_t completed() const { return completed_; }
  bool has_lane() const { return board_.has_lane(); }
  bool is_closed() const { return !engine_; }
  bool is_computing() const { return engine_ && engine_->is_computing(); }
  PostOffice& post_office() { return *post_office_; }

  /// The earliest deadline among the calls that `advance` has read since this was last called.
  Time take_new_deadline() { return std::exchange(new_deadline_, kNever); }
  /// Among collectives.
  Intake::Deadline earliest_deadline() const;
  /// What was wrong with a seat's part in the oldest collective, which others may not have made
  /// yet.
  std::optional<StatusError> pending_rejection(std::size_t seat) const;
  Report report_on(std::uint64_t call, Time now) const;
  /// Adds what the logbook does not know to the statuses of the seats.
  void describe(std::vector<shm::RankStatus>& ranks, Time now) const;
  /// Whether any call that was made by then is pending.
  bool has_calls_from(Time then) const;

 private:
  bool advance_collectives(Time now);
  void follow_lane();
  bool publish_collectives(std::uint64_t limit);
  void complete(Call& call);
  void record(Call& call, huddle_status status);
  bool count_failed_calls();
  bool announce_ends();

  metrics::Metrics& metrics_;
  const Terms terms_;
  const shm::BoardSize size_;
  const Charge board_charge_;
  Account reserve_;
  Descriptor segment_;
  shm::Board board_;
  cuda::GroupGpu gpu_;
  const Seating seating_;
  Descriptor doorbell_;
  Watch doorbell_watch_;

  Exchange exchange_;
  /// Both until collectives are closed.
  std::optional<Intake> intake_;
  std::optional<Engine> engine_;
  std::optional<PostOffice> post_office_;

  std::uint64_t completed_ = 0;
  std::uint64_t progress_ = 0;
  std::uint32_t pulses_ = 0;
  Time new_deadline_ = kNever;
  Time last_advance_;
  huddle_status closure_ = HUDDLE_OK;
  /// Until they are on the board.
  std::optional<StatusError> untold_closure_;
  std::optional<StatusError> untold_failure_;
  std::uint64_t failures_counted_ = 0;
};

}  // namespace huddle::daemon
