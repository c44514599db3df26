// HUDDLE_SEED=N replays one schedule, with the daemons' log. HUDDLE_SCHEDULES=N runs that many.
#include <gtest/gtest.h>

#include <cstdlib>
#include <map>

#include "tests/harness/ptrace_rules.h"
#include "tests/simulation/joins.h"
#include "tests/simulation/schedule.h"

namespace huddle::simulation {
namespace {

constexpr std::uint64_t kLibrarySchedules = 300;

std::uint64_t setting(const char* name, std::uint64_t otherwise) {
  const char* text = std::getenv(name);
  return text != nullptr ? std::stoull(text) : otherwise;
}

struct Coverage {
  std::uint64_t schedules = 0;
  std::uint64_t with_recovery = 0;
  std::uint64_t with_minority = 0;
  /// How many schedules reached each situation.
  std::map<std::string, std::uint64_t> reached;
};

Coverage run_many(Outcome (*run)(std::uint64_t), std::uint64_t usual) {
  const bool replays = std::getenv("HUDDLE_SEED") != nullptr;
  const std::uint64_t first = setting("HUDDLE_SEED", 0);
  Coverage coverage{setting("HUDDLE_SCHEDULES", replays ? 1 : usual)};
  int violations = 0;
  for (std::uint64_t seed = first; seed < first + coverage.schedules && violations < 5; ++seed) {
    const Outcome outcome = run(seed);
    EXPECT_EQ(outcome.violation, "") << "HUDDLE_SEED=" << seed << " replays this:\n"
                                     << outcome.text;
    violations += outcome.violation.empty() ? 0 : 1;
    coverage.with_recovery += outcome.recovered != 0 ? 1 : 0;
    coverage.with_minority += outcome.outnumbered != 0 ? 1 : 0;
    for (const std::string& situation : outcome.reached) ++coverage.reached[situation];
  }
  return coverage;
}

/// A replay of a few schedules is not expected to reach everything.
void expect_reached(const Coverage& coverage, const std::vector<std::string>& situations,
                    std::uint64_t usual = kLibrarySchedules) {
  if (coverage.schedules < usual) return;
  for (const std::string& situation : situations) {
    EXPECT_TRUE(coverage.reached.contains(situation)) << "no schedule reached: " << situation;
  }
}

void expect_reads_of_peers(const Coverage& coverage) {
  if (!harness::may_read_other_processes()) return;
  expect_reached(coverage, {"block read from a peer", "read of a block refused"});
}

TEST(Simulation, EveryCallEndsRightOrInAnErrorAndTwoGroupsNeverBothGoOn) {
  const Coverage coverage = run_many(run_schedule, 3000);
  // Otherwise the faults are missing the job.
  EXPECT_GE(coverage.with_recovery, coverage.schedules / 8);
  EXPECT_GE(coverage.with_minority, coverage.schedules / 50);
  expect_reached(coverage,
                 {"success through resets", "frames lost in a reset",
                  "only acknowledgements lost in a reset", "control messages lost in a reset"});
}

TEST(Simulation, AShrinkEndsWhateverHappensToItsNodes) {
  const Coverage coverage = run_many(run_faulty_shrink, 2000);
  EXPECT_GE(coverage.with_recovery, coverage.schedules / 4);
}

TEST(Simulation, NodesThatAreNotAllNeighboursAgreeWhateverHappensToThem) {
  const Coverage coverage = run_many(run_on_many_nodes, 100);
  EXPECT_GE(coverage.with_recovery, coverage.schedules / 4);
}

TEST(Simulation, CompetingJoinsNeverMixJobsAndSucceedOnAllRanksOrOnNone) {
  const Coverage coverage = run_many(run_competing_joins, 600);
  EXPECT_GE(coverage.with_recovery, coverage.schedules / 4);
}

TEST(Simulation, CallsInTheLaneEndRightOrBlameTheRankAtFault) {
  const Coverage coverage = run_many(run_lane_job, kLibrarySchedules);
  EXPECT_GE(coverage.with_recovery, coverage.schedules / 8);
  for (const char* collective : {"allreduce", "reduce", "broadcast", "allgather", "gather",
                                 "scatter", "reduce_scatter", "alltoall", "barrier", "allgatherv",
                                 "gatherv", "scatterv", "reduce_scatterv", "alltoallv"}) {
    expect_reached(coverage, {concat(collective, " in the lane")});
  }
  expect_reached(coverage, {"lane call within its headers", "lane call of one chunk",
                            "lane call of a few chunks", "lane call that reuses its slots",
                            "more lane calls than timing records", "both paths in one group",
                            "mismatched collective", "bad argument", "lane off"});
  expect_reads_of_peers(coverage);
  for (const char* error :
       {"died", "exited", "aborted", "frozen", "has not called it", "stopped in mid-call"}) {
    expect_reached(coverage, {concat("collective error: ", error)});
  }
}

TEST(Simulation, CallsInALaneWithATreeEndRightOrBlameTheRankAtFault) {
  constexpr std::uint64_t kSchedules = 60;
  const Coverage coverage = run_many(run_lane_job_with_tree, kSchedules);
  EXPECT_GE(coverage.with_recovery, coverage.schedules / 8);
  expect_reached(
      coverage,
      {"lane call within its headers", "lane call of one chunk", "both paths in one group"},
      kSchedules);
}

TEST(Simulation, SendsArriveWholeAndInOrderOrEndInAnError) {
  const Coverage coverage = run_many(run_p2p_job, kLibrarySchedules);
  EXPECT_GE(coverage.with_recovery, coverage.schedules / 8);
  for (const char* size : {"small", "medium", "large"}) {
    for (const char* call : {" local send", " remote send", " local receive", " remote receive"}) {
      expect_reached(coverage, {concat(size, call, " in shared memory"),
                                concat(size, call, " in private memory")});
    }
  }
  expect_reached(coverage, {"receive from any source", "send to self", "mismatched send",
                            "local send with the lane off", "contested receive, local send",
                            "contested receive, remote send"});
  expect_reads_of_peers(coverage);
  for (const char* error : {"died", "aborted", "frozen", "cannot be reached", "with tag"}) {
    expect_reached(coverage, {concat("p2p error: ", error)});
  }
}

TEST(Simulation, ReplacementsTakeThePlacesOfKilledRanks) {
  const Coverage coverage = run_many(run_growing_job, 100);
  EXPECT_GE(coverage.with_recovery, coverage.schedules / 2);
  expect_reached(coverage, {"death during a grow", "a survivor gets its rank back"}, 100);
}

// In this schedule, a transfer with a healthy peer is queued behind one with a frozen peer.
TEST(Simulation, ATimeoutBlamesTheTransferThatHoldsTheOthersUp) {
  const Outcome outcome = run_p2p_job(5907);
  EXPECT_EQ(outcome.violation, "") << outcome.text;
}

TEST(Simulation, ASeedGivesTheSameRunAgain) {
  for (std::uint64_t seed = 0; seed < 50; ++seed) {
    EXPECT_EQ(run_schedule(seed).text, run_schedule(seed).text);
    EXPECT_EQ(run_competing_joins(seed).text, run_competing_joins(seed).text);
  }
  for (std::uint64_t seed = 0; seed < 10; ++seed) {
    EXPECT_EQ(run_lane_job(seed).text, run_lane_job(seed).text);
    EXPECT_EQ(run_p2p_job(seed).text, run_p2p_job(seed).text);
  }
  EXPECT_NE(run_schedule(1).text, run_schedule(2).text);
}

}  // namespace
}  // namespace huddle::simulation
