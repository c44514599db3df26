#pragma once

#include <optional>
#include <vector>

#include "shm/messages/messages.h"

namespace huddle::simulation {

/// One rank of a simulated job. It joins and makes the job's calls. After each failure it shrinks
/// the group and makes the calls again from the start.
class Rank {
 public:
  /// The timeout of the join, of each call and of each shrink.
  static constexpr std::int64_t kTimeoutMs = 6000;

  /// One group that the rank was in.
  struct Membership {
    /// The group's members, identified by their ranks in the job's first group.
    std::vector<int> members;
    Token group;
    bool has_completed_a_collective = false;
    /// The first error that the rank got in this group.
    std::optional<StatusError> failure;
  };

  Rank() = default;
  Rank(const Rank&) = delete;
  virtual ~Rank() = default;

  virtual void join(const shm::Roster& roster) = 0;
  /// Whether its daemon has answered the join request. The other ranks wait for this of rank 0.
  virtual bool has_attached() const = 0;
  /// Lets the rank take its next action, and returns whether it had one. Throws std::logic_error if
  /// the rank has seen something that no fault can explain.
  virtual bool step() = 0;
  /// Ends the rank's process. Without `leave` it is killed.
  virtual void end(const std::optional<shm::Leave>& leave) = 0;
  /// Aborts the rank's group, if the rank is making calls in one.
  virtual void abort() = 0;
  /// Checks that nothing has written to the buffers of a call since that call ended.
  virtual void check_buffers() const = 0;
  /// Whether the daemon has yet to notice that the rank has closed its sockets.
  virtual bool is_connected() const { return false; }

  bool has_ended() const { return ended_; }
  bool has_succeeded() const { return succeeded_; }
  const std::vector<Membership>& memberships() const { return memberships_; }
  /// The error with which the rank's join or shrink failed, if one did.
  const std::optional<StatusError>& refusal() const { return refusal_; }

 protected:
  /// A rank that has been in this many groups is taken to be shrinking in an endless loop.
  static constexpr std::size_t kMaxGenerations = 8;

  std::vector<Membership> memberships_;
  std::optional<StatusError> refusal_;
  bool ended_ = false;
  bool succeeded_ = false;
};

}  // namespace huddle::simulation
