#pragma once

#include <algorithm>
#include <optional>

#include "daemon/session/session.h"

namespace huddle::daemon {

/// Decides which error a group ends with on this node, and when it takes effect.
///
/// An error comes with a number of collectives. Those below the number may still succeed, and the
/// rest fail. That lets a rank leave after its last call while the others are still finishing it.
/// Of two errors, the one with the lower number wins. On a tie the first wins, because later
/// departures are its consequences.
///
/// There are two kinds. A *collectives error* means that a rank has left, and the others can still
/// send to each other. A *group error* fails every call and ends the group.
class FailureState {
 public:
  class Owner {
   public:
    /// Starts the group, if it has a control segment and has not started yet.
    virtual void start() = 0;
    /// The group error takes effect now. The owner must call `stop`.
    virtual void end_in_failure(const StatusError& cause) = 0;

   protected:
    ~Owner() = default;
  };

  FailureState(EventLoop& loop, Owner& owner)
      : owner_(owner), ack_grace_(loop, [this] { apply(); }) {}

  /// The group has started. The session must last until `stop`.
  void start(Session& session) { session_ = &session; }
  /// The group has ended, so further errors are ignored.
  void stop();

  /// Fails the group at once, from its oldest pending collective on.
  void fail(StatusError cause);
  /// Records the failure of a join, which takes effect only once node 0 has answered or is lost.
  void fail_when_node_0_answers(StatusError cause);
  /// The group has failed on another node.
  void on(const Ended& ended);
  void schedule_collectives_error(std::uint64_t completed, StatusError cause) {
    schedule(collectives_error_, {completed, std::move(cause)});
  }
  /// Puts into effect the errors whose collectives have completed. Call it after any progress.
  void apply();

  /// From now on, an error first starts the group and then fails it. A shrink's successor needs
  /// this: its ranks then hold a group that they can shrink again, which a failed join would not
  /// give them.
  void start_before_failing() { starts_before_failing_ = true; }
  /// The join can no longer succeed, so the next error neither starts the group nor waits for
  /// node 0.
  void abandon_join() { starts_before_failing_ = awaits_node_0_ = false; }

  /// These are null if there is no such error. One that is set may not have taken effect yet.
  const StatusError* collectives_error() const {
    return collectives_error_ ? &collectives_error_->cause : nullptr;
  }
  const StatusError* group_error() const { return group_error_ ? &group_error_->cause : nullptr; }
  /// The number of the first collective that must not complete.
  std::uint64_t call_limit() const {
    return std::min(collectives_error_ ? collectives_error_->completed : UINT64_MAX,
                    group_error_ ? group_error_->completed : UINT64_MAX);
  }

 private:
  struct PendingFailure {
    /// The error takes effect when this many collectives have completed.
    std::uint64_t completed = 0;
    StatusError cause;
  };

  void schedule(std::optional<PendingFailure>& current, PendingFailure failure);

  Owner& owner_;
  /// Null unless the group is running.
  Session* session_ = nullptr;
  bool is_stopped_ = false;
  bool starts_before_failing_ = false;
  bool awaits_node_0_ = false;
  std::optional<PendingFailure> collectives_error_;
  std::optional<PendingFailure> group_error_;
  /// While this is set, the group error waits for acknowledgements of sends.
  Timer ack_grace_;
};

}  // namespace huddle::daemon
