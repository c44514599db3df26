// HUDDLE_SEED=N replays one schedule, with the daemons' log. HUDDLE_SCHEDULES=N runs that many.
#include <gtest/gtest.h>

#include <cstdlib>

#include "tests/simulation/joins.h"
#include "tests/simulation/schedule.h"

namespace huddle::simulation {
namespace {

std::uint64_t setting(const char* name, std::uint64_t otherwise) {
  const char* text = std::getenv(name);
  return text != nullptr ? std::stoull(text) : otherwise;
}

struct Coverage {
  std::uint64_t schedules = 0;
  std::uint64_t with_recovery = 0;
  std::uint64_t with_minority = 0;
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
  }
  return coverage;
}

TEST(Simulation, EveryCallEndsRightOrInAnErrorAndTwoGroupsNeverBothGoOn) {
  const Coverage coverage = run_many(run_schedule, 3000);
  // Otherwise the faults are missing the job.
  EXPECT_GE(coverage.with_recovery, coverage.schedules / 8);
  EXPECT_GE(coverage.with_minority, coverage.schedules / 50);
}

TEST(Simulation, AShrinkEndsWhateverHappensToItsNodes) {
  const Coverage coverage = run_many(run_faulty_shrink, 2000);
  EXPECT_GE(coverage.with_recovery, coverage.schedules / 4);
}

TEST(Simulation, CompetingJoinsNeverMixJobsAndSucceedOnAllRanksOrOnNone) {
  const Coverage coverage = run_many(run_competing_joins, 600);
  EXPECT_GE(coverage.with_recovery, coverage.schedules / 4);
}

TEST(Simulation, ASeedGivesTheSameRunAgain) {
  for (std::uint64_t seed = 0; seed < 50; ++seed) {
    EXPECT_EQ(run_schedule(seed).text, run_schedule(seed).text);
    EXPECT_EQ(run_competing_joins(seed).text, run_competing_joins(seed).text);
  }
  EXPECT_NE(run_schedule(1).text, run_schedule(2).text);
}

}  // namespace
}  // namespace huddle::simulation
