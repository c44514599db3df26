#pragma once

#include <deque>
#include <string>
#include <vector>

#include "tests/simulation/member.h"

namespace huddle::simulation {

/// The calls that every rank of a job makes in each of its groups: in-place allreduces, of which up
/// to `kMaxPending` are pending at once.
struct Script {
  struct Sum {
    std::uint64_t count;
    huddle_algorithm algorithm;
  };

  static constexpr std::uint64_t kMaxWords = 150'000;
  static constexpr std::uint64_t kMaxPending = 2;
  static constexpr std::int64_t kTimeoutMs = 6000;

  std::vector<Sum> sums;
};

/// A rank that joins and runs the script. After each failure it shrinks the group and starts the
/// script again. It throws std::logic_error if it sees something that no fault can explain.
class ScriptedRank {
 public:
  /// One group that the rank was in.
  struct Membership {
    /// The group's members, identified by their ranks in the job's first group.
    std::vector<int> members;
    Token group;
    bool has_completed_a_call = false;
    std::optional<StatusError> failure;
  };

  /// `node` is null once the daemon has died.
  ScriptedRank(std::unique_ptr<Node>& node, daemon::Account& account, const Script& script,
               int rank, std::shared_ptr<const shm::Mapping> memory);

  void join(const shm::Roster& roster);
  /// Lets the rank take its next action. Returns whether it had one.
  bool step();
  void end(const std::optional<shm::Leave>& leave);
  void abort();

  bool has_attached() const {
    return !connections_.empty() && (connections_[0].attached || connections_[0].refusal);
  }
  bool has_ended() const { return ended_; }
  bool has_succeeded() const { return succeeded_; }
  const std::vector<Membership>& memberships() const { return memberships_; }
  /// The error with which the rank's join or shrink failed, if one did.
  const std::optional<StatusError>& refusal() const { return refusal_; }
  /// Checks that nothing has written to the buffers of a failed call since the rank got the error.
  void check_buffers() const;

 private:
  enum class Stage { kIdle, kJoining, kWorking, kFailing };

  bool finish_join();
  bool work();
  void post_next();
  void check_result(std::uint64_t call) const;
  void overwrite_buffers();
  bool finds_daemon_frozen();
  std::span<std::uint32_t> words_of(std::uint64_t call) const;
  std::uint32_t input(int rank, std::uint64_t call, std::size_t i) const;

  std::unique_ptr<Node>& node_;
  daemon::Account& account_;
  const Script& script_;
  const int first_rank_;
  const std::shared_ptr<const shm::Mapping> memory_;

  Stage stage_ = Stage::kIdle;
  std::deque<SimulatedMember> connections_;
  std::vector<int> members_;
  std::vector<Membership> memberships_;
  std::uint64_t checked_ = 0;
  std::uint32_t last_heartbeat_ = 0;
  Time last_heartbeat_at_;
  /// The buffers of failed calls, which the rank has filled with a pattern that must not change.
  std::vector<std::span<std::uint32_t>> overwritten_;
  std::optional<StatusError> refusal_;
  bool ended_ = false;
  bool succeeded_ = false;
};

}  // namespace huddle::simulation
