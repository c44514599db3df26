#pragma once

#include <deque>
#include <map>
#include <set>

#include "tests/simulation/library_rank.h"
#include "tests/simulation/scripted_rank.h"

namespace huddle::simulation {

enum FaultKind {
  kKill,
  kLeave,
  kAbort,
  kStop,
  kKillDaemon,
  kFreeze,
  kPartition,
  kCut,
  kResetLink,
  kResetControl,
  kReject,
  kFaultKinds
};

/// The first three have scripted ranks, and the others have ranks that use libhuddle. Only with
/// kManyNodes are there nodes that are not each other's neighbours.
enum class Scenario : std::uint8_t {
  kAnyFaults,
  kFaultyShrink,
  kManyNodes,
  kLane,
  kLaneWithTree,
  kP2p
};

/// The nodes and ranks of one job, the faults that hit them, and the invariants of the whole job.
/// job.cc runs it, and invariants.cc checks it.
class Job {
 public:
  Job(Outcome& outcome, Scenario scenario);
  void run_to_end();
  void check();
  void describe_ranks();

 private:
  struct Fault {
    FaultKind kind;
    std::size_t rank;
    /// How many busy steps after the previous fault, or after the start, this one is injected.
    std::size_t steps;
    /// How long it lasts, if it is a stop, a freeze, a partition or a cut.
    Duration length;
  };

  Rank& rank_at(std::size_t rank) const { return ranks_[rank]; }
  std::size_t node_of(std::size_t rank) const { return index(roster_.ranks[rank].node); }
  void plan_faults(Scenario scenario);
  bool is_delayed_only() const;
  bool may_wait() const;
  bool step();
  void inject(const Fault& fault);
  void reset_some_connection();
  void cut(std::size_t a, std::size_t b, Duration length);
  void partition(std::size_t node, Duration length);
  void check_no_split_brain() const;
  void check_majority() const;
  void check_deaths() const;
  void check_agreement() const;
  void check_blame() const;
  bool may_be_blamed(const StatusError& error) const;
  void check_mismatch() const;
  void check_lane_use() const;
  void note_faults() const;

  Outcome& outcome_;
  const Script script_;
  /// With this, the ranks use libhuddle, and the script is not used.
  std::optional<Program> program_;
  StepsBegun steps_begun_;
  /// One for each node.
  std::deque<daemon::Account> accounts_;
  Network network_;
  shm::Roster roster_{.secret = Token::random(), .name = "job"};
  std::deque<ScriptedRank> scripted_ranks_;
  std::deque<LibraryRank> library_ranks_;
  /// The elements of whichever of those two is in use.
  std::vector<std::reference_wrapper<Rank>> ranks_;
  std::vector<std::unique_ptr<Node>> nodes_;
  bool others_started_ = false;

  std::deque<Fault> planned_;
  std::vector<Fault> injected_;
  /// The resets that are still to come. One fault brings a burst of them.
  std::vector<std::pair<FaultKind, std::size_t>> resets_;
  std::vector<Time> rank_resumes_;
  std::vector<Time> node_resumes_;
  std::multimap<Time, std::pair<int, int>> cut_ends_;
  /// The ranks that a fault has hit, directly or through their node.
  std::set<std::size_t> victims_;
  /// Whether some fault may have made live nodes lose contact with each other.
  bool may_split_ = false;
  /// For each node, whether the last partition put it on the same side as the victim.
  std::vector<bool> side_;
  /// The first group's entry of `steps_begun_`, from a moment at which the first fault had stalled
  /// the job but no call had timed out yet.
  Time stalled_at_ = kNever;
  std::vector<std::size_t> steps_begun_when_stalled_;
};

}  // namespace huddle::simulation
