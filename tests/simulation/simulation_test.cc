// HUDDLE_SEED=N replays one schedule, with the daemons' log. HUDDLE_SCHEDULES=N runs that many.
#include <gtest/gtest.h>

#include <cstdlib>

#include "tests/simulation/schedule.h"

namespace huddle::simulation {
namespace {

std::uint64_t setting(const char* name, std::uint64_t otherwise) {
  const char* text = std::getenv(name);
  return text != nullptr ? std::stoull(text) : otherwise;
}

TEST(Simulation, EveryCallEndsInTheRightResultOrAnErrorWhateverDiesOrIsCutOff) {
  const bool replays = std::getenv("HUDDLE_SEED") != nullptr;
  const std::uint64_t first = setting("HUDDLE_SEED", 0);
  const std::uint64_t schedules = setting("HUDDLE_SCHEDULES", replays ? 1 : 3000);
  std::uint64_t with_recovery = 0;
  int violations = 0;
  for (std::uint64_t seed = first; seed < first + schedules && violations < 5; ++seed) {
    const Story story = run_schedule(seed);
    EXPECT_EQ(story.violation, "") << "HUDDLE_SEED=" << seed << " replays this:\n" << story.text;
    violations += story.violation.empty() ? 0 : 1;
    with_recovery += story.recovered != 0 ? 1 : 0;
  }
  // Otherwise the faults are missing the job.
  EXPECT_GE(with_recovery, schedules / 8);
}

TEST(Simulation, ASeedGivesTheSameRunAgain) {
  for (std::uint64_t seed = 0; seed < 50; ++seed) {
    EXPECT_EQ(run_schedule(seed).text, run_schedule(seed).text);
  }
  EXPECT_NE(run_schedule(1).text, run_schedule(2).text);
}

}  // namespace
}  // namespace huddle::simulation
