#include <random>
#include <thread>

#include "tests/harness/tensor.h"

namespace huddle::harness {
namespace {

huddle_status join_within(Self& self, std::int64_t milliseconds) {
  huddle_join_options options = HUDDLE_JOIN_OPTIONS_INIT;
  options.timeout_ms = milliseconds;
  return huddle_join(&options, &self.group);
}

void expect_refusal(Environment environment, huddle_status status, const char* words) {
  const TempDir store;
  environment.insert({{"RANK", "0"},
                      {"WORLD_SIZE", "1"},
                      {"HUDDLE_STORE", "file://" + store.path()},
                      {"MASTER_ADDR", ""},
                      {"MASTER_PORT", ""},
                      {"HUDDLE_SOCKET", store / "absent.sock"}});
  const auto body = [&] {
    huddle_group* group = nullptr;
    expect_failure(huddle_join(nullptr, &group), status, -1,
                   concat("^joining group \"world\" failed: .*", words));
    EXPECT_EQ(group, nullptr);
  };
  EXPECT_EQ(Process(body, environment).wait(), 0) << words;
}

TEST(Join, ABadEnvironmentIsRefusedByName) {
  expect_refusal({{"RANK", ""}}, HUDDLE_ERROR_ARGUMENT, "RANK and WORLD_SIZE are not set");
  expect_refusal({{"WORLD_SIZE", ""}}, HUDDLE_ERROR_ARGUMENT, "WORLD_SIZE is not set");
  expect_refusal({{"RANK", "1x"}}, HUDDLE_ERROR_ARGUMENT, "RANK is \"1x\"");
  expect_refusal({{"RANK", "1"}}, HUDDLE_ERROR_ARGUMENT, "has ranks 0 to 0");
  expect_refusal({{"WORLD_SIZE", "40000"}}, HUDDLE_ERROR_ARGUMENT, "must be 1 to 32768");
  expect_refusal({{"HUDDLE_TIMEOUT", "soon"}}, HUDDLE_ERROR_ARGUMENT, "HUDDLE_TIMEOUT is \"soon\"");
  expect_refusal({{"HUDDLE_WEIGHT", "0"}}, HUDDLE_ERROR_ARGUMENT,
                 "HUDDLE_WEIGHT.* must be 1 to 1000");
  expect_refusal({{"HUDDLE_STORE", ""}}, HUDDLE_ERROR_ARGUMENT, "HUDDLE_STORE is not set");
  expect_refusal({{"HUDDLE_STORE", ""}, {"MASTER_ADDR", "localhost"}}, HUDDLE_ERROR_ARGUMENT,
                 "HUDDLE_STORE is not set.*both MASTER_ADDR and MASTER_PORT");
  expect_refusal({{"HUDDLE_STORE", ""}, {"MASTER_ADDR", "localhost"}, {"MASTER_PORT", "65535"}},
                 HUDDLE_ERROR_ARGUMENT, "MASTER_PORT is 65535, but must be 1 to 65534");
  expect_refusal({{"HUDDLE_STORE", "tcp://localhost:0"}}, HUDDLE_ERROR_ARGUMENT, "other than 0");
  expect_refusal({{"HUDDLE_STORE", "/tmp"}}, HUDDLE_ERROR_ARGUMENT, "file:///DIR");
  expect_refusal({{"HUDDLE_STORE", "file:///dev/null/x"}}, HUDDLE_ERROR_STORE, "Not a directory");
  expect_refusal({}, HUDDLE_ERROR_DAEMON_LOST, "no daemon listens at .*absent.sock.*HUDDLE_SOCKET");
}

TEST(Join, EveryLaunchersVariablesAreUnderstood) {
  const auto body = [](Self& self) {
    const std::pair<const char*, const char*> names[] = {
        {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
        {"PMI_RANK", "PMI_SIZE"},
        {"SLURM_PROCID", "SLURM_NTASKS"}};
    unsetenv("RANK");
    unsetenv("WORLD_SIZE");
    setenv(names[self.rank].first, concat(self.rank).c_str(), 1);
    setenv(names[self.rank].second, "3", 1);
    ASSERT_OK(huddle_join(nullptr, &self.group));
    EXPECT_EQ(huddle_rank(self.group), self.rank);
    EXPECT_EQ(huddle_size(self.group), 3);
    expect_working_sum(self);
  };
  run({0, 0, 0}, body, Job::Start::kUnjoined);
}

TEST(Join, ATimeoutNamesTheRankThatNeverCame) {
  for (const int absent : {0, 2}) {
    const auto body = [&](Self& self) {
      if (self.rank == absent) return;
      expect_failure(join_within(self, 2000), HUDDLE_ERROR_TIMEOUT, absent,
                     concat("timed out after 2 s: rank ", absent, " has not joined$"));
    };
    run({0, 0, 1, 1}, body, Job::Start::kUnjoined);
  }
}

TEST(Join, RanksThatDisagreeOnTheSizeAreToldBoth) {
  const auto body = [](Self& self) {
    if (self.rank == 1) setenv("WORLD_SIZE", "4", 1);
    expect_failure(huddle_join(nullptr, &self.group), HUDDLE_ERROR_MISMATCH, 1,
                   "rank 1 has group size 4, but rank 0 has 2");
  };
  run({0, 0}, body, Job::Start::kUnjoined);
}

TEST(Join, RanksThatDisagreeOnTheFlagsAreToldBoth) {
  const auto body = [](Self& self) {
    huddle_join_options options = HUDDLE_JOIN_OPTIONS_INIT;
    options.flags = self.rank == 1 ? HUDDLE_JOIN_WIDE_PARTIALS : 0;
    expect_failure(huddle_join(&options, &self.group), HUDDLE_ERROR_MISMATCH, 1,
                   "rank 1 passed flags 2, but rank 0 passed 0");
  };
  run({0, 0}, body, Job::Start::kUnjoined);
}

TEST(Join, TwoHundredRoundsUnderOneNameSeeNothingOfEachOtherAndLeaveNothing) {
  Nodes nodes(2);
  const auto body = [](Self& self) {
    std::minstd_rand random(self.rank + 1);
    for (std::uint32_t round = 0; round < 200 && !testing::Test::HasFailure(); ++round) {
      std::this_thread::sleep_for(std::chrono::microseconds(random() % 2000));
      const Self member = join_named(self, "again");
      expect_working_sum(member, 100, alternating(self.rank), round);
      EXPECT_OK(huddle_leave(member.group));
    }
  };
  // The first job opens the connections that the daemons keep.
  Job(nodes, {0, 1}, [](Self& self) { expect_working_sum(self); }).finish();
  ASSERT_TRUE(eventually([&] { return nodes[0].metric("huddle_groups") == 0; }));
  const std::size_t descriptors = open_descriptors(nodes[0].pid());

  Job job(nodes, {0, 1, 0, 1}, body, Job::Start::kUnjoined);
  job.finish();
  EXPECT_THAT(list_directory(job.store()), testing::IsEmpty());
  EXPECT_TRUE(eventually([&] { return open_descriptors(nodes[0].pid()) <= descriptors; }));
  EXPECT_EQ(nodes[0].metric("huddle_links_opened_total"), 1);
}

TEST(Join, KeysLeftByRanksKilledInMidJoinDoNoHarm) {
  Nodes nodes(2);
  const TempDir store;
  const auto body = [&](Self& self) {
    setenv("HUDDLE_STORE", ("file://" + store.path()).c_str(), 1);
    ASSERT_OK(huddle_join(nullptr, &self.group));
    expect_working_sum(self);
  };
  const auto without_last_rank = [&](Self& self) {
    if (self.rank != 2) body(self);
  };
  Job doomed(nodes, {0, 1, 1}, without_last_rank, Job::Start::kUnjoined);
  ASSERT_TRUE(eventually([&] { return !list_directory(store.path()).empty(); }));
  doomed.kill(0);
  doomed.kill(1);
  Job(nodes, {1, 0, 0}, body, Job::Start::kUnjoined).finish();
}

}  // namespace
}  // namespace huddle::harness
