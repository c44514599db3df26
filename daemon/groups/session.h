#pragma once

#include <functional>
#include <optional>

#include "daemon/engine/engine.h"
#include "daemon/groups/intake.h"
#include "daemon/groups/services.h"

namespace huddle::daemon {

/// A group's board on this node, with the engine behind it: takes calls from the one to the other,
/// and verdicts back.
class Session {
 public:
  /// `on_doorbell` is called when a rank has posted to a board that is not being polled.
  Session(const Services& services, const shm::Roster& roster, Node self,
          const std::vector<Occupant>& occupants, Exchange& exchange,
          std::function<void()> on_doorbell);

  /// Hands the board to the ranks.
  void open();
  shm::Doorbell& doorbell() { return board_.bulletin().doorbell; }

  /// Does what can be done now, completing no call from `limit` on, and reports whether there was
  /// anything. Throws what should fail the group.
  bool advance(Time now, std::uint64_t limit);
  /// Lets go of all buffers and of the exchange, then fails every call that is not complete.
  void fail(const shm::Error& cause);

  std::uint64_t completed() const { return completed_; }
  bool is_computing() const { return engine_ && engine_->is_computing(); }
  /// The earliest deadline among the calls that `advance` has read since this was last called.
  Time take_new_deadline() { return std::exchange(new_deadline_, shm::kNever); }
  Intake::Deadline earliest_deadline() const { return intake_->earliest_deadline(completed_); }
  Report report_on(std::uint64_t call, Time now) const;

 private:
  bool publish(std::uint64_t limit);
  void complete(const Call& call);
  bool count_failed_calls();

  metrics::Metrics& metrics_;
  const std::vector<Occupant>& occupants_;
  const Placement placement_;
  shm::Descriptor segment_;
  shm::Board board_;
  shm::Descriptor doorbell_;
  Watch doorbell_watch_;
  /// Both until the group fails.
  std::optional<Intake> intake_;
  std::optional<Engine> engine_;

  std::uint64_t completed_ = 0;
  std::uint64_t progress_ = 0;
  Time new_deadline_ = shm::kNever;
  Time last_advance_;
  huddle_status failure_ = HUDDLE_OK;
  std::uint64_t failures_counted_ = 0;
};

}  // namespace huddle::daemon
