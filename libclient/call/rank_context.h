#pragma once

#include <chrono>
#include <memory>
#include <optional>

#include "libclient/call/group_errors.h"
#include "libclient/call/operation.h"
#include "libclient/call/rank_queues.h"
#include "libclient/call/stream_events.h"
#include "libclient/call/unlocked_work.h"
#include "libclient/connection/connection.h"

namespace huddle::client {

/// What one rank's collectives and its sends and receives have in common. It owns the parts that
/// both use, and ends their operations. The group's mutex guards all of it that can change.
class RankContext {
 public:
  /// Takes the control segment and the doorbell that came with `ready` from the connection.
  RankContext(shm::Roster roster, int rank, std::shared_ptr<Connection> daemon,
              const shm::ControlSegmentReady& ready);
  RankContext(const RankContext&) = delete;

  const shm::Roster& roster() const { return roster_; }
  int rank() const { return rank_; }
  Connection& daemon() const { return *daemon_; }
  /// See shm::ControlSegmentReady.
  std::chrono::milliseconds peer_timeout() const { return peer_timeout_; }

  RankQueues& queues() { return queues_; }
  GroupErrors& errors() { return errors_; }
  StreamEvents& stream_events() { return stream_events_; }
  UnlockedWork& unlocked_work() { return unlocked_work_; }

  /// Describes a buffer in the daemon's terms, and sends the daemon its segment if that is new.
  shm::BufferRef refer_to(const Buffer& buffer);

  /// Copies to or from a staged buffer with `lock` released. If a GPU fails, this returns the error
  /// and fails the group, because other ranks have begun the operation too.
  std::optional<StatusError> copy_unlocked(Lock& lock, const auto& copy) {
    try {
      unlocked_work_.run(lock, copy);
      return std::nullopt;
    } catch (const StatusError& error) {
      queues_.request_abort(shm::AbortReason::kGpuFailed);
      return StatusError(error.status, concat("rank ", rank_, " lost its GPU: ", error.message),
                         rank_);
    }
  }

  /// Puts the operation and the group in front of an error: `allreduce #7 in group "train" failed`.
  StatusError explain(const Operation& operation, const StatusError& error) const;
  /// The error that the program gets for an operation that ends with `error`, if it gets one.
  std::optional<StatusError> outcome_of(const Operation& operation,
                                        const std::optional<StatusError>& error) const;
  /// Marks the operation as done, and runs its callback.
  void finish(Operation& operation, const std::optional<StatusError>& error);

  /// Prints why the operation has waited so long. If it then succeeds, that is printed too.
  static void warn(Operation& operation, Duration waited, std::string_view text);

  /// Notes that a pending operation must reach its end even if no thread waits for it.
  void adopt(Operation& operation) {
    if (!std::exchange(operation.adopted, true)) ++adopted_;
  }
  bool has_adopted() const { return adopted_ != 0; }

  /// Fails the group if an abandoned operation has ended with an error that nothing else would
  /// show.
  void report_if_unseen(const Operation& operation);
  /// Whether that has happened. No call succeeds from then on, even before the daemon has failed
  /// the group.
  bool has_unseen_error() const { return unseen_error_.has_value(); }

 private:
  void announce_end_of_wait(Operation& operation) const;

  const shm::Roster roster_;
  const int rank_;
  const std::shared_ptr<Connection> daemon_;
  const std::chrono::milliseconds peer_timeout_;

  RankQueues queues_;
  GroupErrors errors_{queues_};
  StreamEvents stream_events_{daemon_, queues_};
  UnlockedWork unlocked_work_{queues_};

  /// How many pending operations are adopted.
  std::size_t adopted_ = 0;
  std::optional<StatusError> unseen_error_;
};

}  // namespace huddle::client
