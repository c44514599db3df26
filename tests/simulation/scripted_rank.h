#pragma once

#include <deque>
#include <string>
#include <vector>

#include "tests/simulation/member.h"
#include "tests/simulation/rank.h"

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

  std::vector<Sum> sums;
};

/// A rank that runs a script by writing to the control segment itself, without libhuddle. It needs
/// no thread, so thousands of schedules are quick to run.
class ScriptedRank final : public Rank {
 public:
  /// `node` is null once the daemon has died.
  ScriptedRank(std::unique_ptr<Node>& node, daemon::Account& account, const Script& script,
               int rank, std::shared_ptr<const shm::Mapping> memory);

  void join(const shm::Roster& roster) override;
  bool has_attached() const override {
    return !connections_.empty() && (connections_[0].attached || connections_[0].refusal);
  }
  bool step() override;
  void end(const std::optional<shm::Leave>& leave) override;
  void abort() override;
  void check_buffers() const override;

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
  std::uint64_t checked_ = 0;
  std::uint32_t last_heartbeat_ = 0;
  Time last_heartbeat_at_;
  /// The buffers of failed calls, which the rank has filled with a pattern that must not change.
  std::vector<std::span<std::uint32_t>> overwritten_;
};

}  // namespace huddle::simulation
