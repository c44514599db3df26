#pragma once

#include <mutex>
#include <optional>
#include <unordered_set>

#include "libclient/call/operation.h"
#include "libclient/call/stream_events.h"
#include "libclient/connection/connection.h"
#include "libclient/memory/buffer.h"
#include "shm/memory/control_segment.h"

namespace huddle::client {

using Lock = std::unique_lock<std::mutex>;

/// A rank's seat on the board, and what its collectives and its sends have in common: the way to
/// the daemon, and the group's failure. The group's mutex guards it.
class RankContext {
 public:
  RankContext(const shm::Roster& its_roster, int its_rank,
              const std::shared_ptr<Connection>& its_daemon, const shm::ControlSegmentReady& ready);

  const shm::Roster& roster;
  const int rank;
  Connection& daemon;
  const shm::ControlSegment control_segment;
  const std::size_t local_rank;
  shm::SubmissionQueue& submission_queue;
  shm::CompletionQueue& completion_queue;
  /// What the daemon knows the group by.
  const Token group_id;
  StreamEvents stream_events;
  /// The daemon has several pulses within this time, unless it is frozen.
  const std::chrono::milliseconds longest_silence;

  /// After writing to the seat.
  void ring() { completion_queue.doorbell.ring(daemon.doorbell()); }
  /// Shares the buffer's segment with the daemon, if it has one.
  shm::BufferRef refer_to(const Buffer& buffer);

  /// As StreamEvents::admit. It fails the group if the operation is held back beyond its timeout.
  bool admit(Operation& operation, std::initializer_list<Buffer*> buffers);
  /// When to step again at the latest, since a GPU signals no event.
  Time next_poll(Time now) const;
  /// Copies to or from a staged buffer with `lock` released. If a GPU fails, so does the group,
  /// because other ranks have begun too.
  std::optional<StatusError> copy_unlocked(Lock& lock, const auto& copy) {
    try {
      unlocked(lock, copy);
      return std::nullopt;
    } catch (const StatusError& error) {
      request_abort(shm::AbortReason::kGpuFailed);
      return StatusError(error.status, concat("rank ", rank, " lost its GPU: ", error.message),
                         rank);
    }
  }

  /// Runs long work with `lock` released. Meanwhile other threads must leave pending operations
  /// alone; one that finds `is_busy` is signalled afterwards.
  void unlocked(Lock& lock, const auto& work) {
    const UnlockedScope scope(*this, lock);
    work();
  }
  bool is_busy() {
    has_deferred_thread_ |= busy_;
    return busy_;
  }

  /// Notes what the daemon has said of the group. Results must be read after this, because they are
  /// final only once it has said so.
  void poll_status();
  /// Why collectives fail, and why sends and receives do.
  const std::optional<StatusError>& collectives_error() const { return collectives_error_; }
  const std::optional<StatusError>& group_error() const { return group_error_; }
  /// False while the daemon may be using buffers although the group has failed.
  bool is_released() const { return released_; }

  /// Whether the daemon has died, or has shown no life over the calls to this for too long.
  std::optional<StatusError> check_heartbeat(Time now);

  /// Asks the daemon to fail the group, unless this rank has asked already.
  void request_abort(shm::AbortReason why);
  /// Fails the group without the daemon's word.
  void give_up(const StatusError& reason, bool released);
  /// `error`, or if the daemon may still use any of the buffers, an error that says so.
  StatusError unless_unconfirmed(StatusError error, std::initializer_list<const Buffer*> buffers);
  bool left_unconfirmed() const { return left_unconfirmed_; }

  /// "allreduce #7 in group "train" failed: ...".
  StatusError explain(const Operation& operation, const StatusError& error) const;
  void finish(Operation& operation, const std::optional<StatusError>& error);
  /// Fails the group if an operation that has ended has an error that nothing else would show.
  void report_if_unseen(const Operation& operation);
  /// Whether it has. No call succeeds from then on, even before the daemon has failed the group.
  bool has_unseen_error() const { return unseen_error_.has_value(); }

  /// The pending operations that are marked as adopted.
  std::size_t adopted = 0;

 private:
  class UnlockedScope {
   public:
    UnlockedScope(RankContext& context, Lock& lock);
    UnlockedScope(const UnlockedScope&) = delete;
    ~UnlockedScope();

   private:
    RankContext& context_;
    Lock& lock_;
  };

  void stop_holding(const Operation& operation);

  const std::shared_ptr<Connection> connection_;
  std::uint32_t last_heartbeat_ = 0;
  Time last_check_;
  Duration silence_{};

  /// The operations that `admit` has held back, and since when there have been any.
  std::unordered_set<const Operation*> held_;
  Time holding_since_;

  bool busy_ = false;
  bool has_deferred_thread_ = false;
  std::optional<StatusError> collectives_error_;
  std::optional<StatusError> group_error_;
  std::optional<StatusError> unseen_error_;
  bool released_ = true;
  /// The failure is this rank's own word, not the daemon's.
  bool gave_up_ = false;
  bool left_unconfirmed_ = false;
};

}  // namespace huddle::client
