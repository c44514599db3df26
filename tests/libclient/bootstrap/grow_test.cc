#include "tests/harness/faults.h"

namespace huddle::harness {
namespace {

/// Replaces the rank's group with a grown one, and checks that the rank has got `place` in it.
void expect_growth(Self& self, int place, int size, const huddle_grow_options* options = nullptr) {
  huddle_group* grown = nullptr;
  ASSERT_OK(huddle_grow(self.group, options, &grown));
  expect_working_sum(self);
  EXPECT_OK(huddle_leave(self.group));
  self = {huddle_rank(grown), huddle_size(grown), grown};
  EXPECT_EQ(std::pair(self.rank, self.size), std::pair(place, size));
  expect_working_sum(self, 300'000);
}

/// Starts a process that joins as the launcher's rank `rank` of `size`.
Process newcomer(const Daemon& daemon, const std::string& store, int rank, int size) {
  const auto body = [=] {
    Self self{rank, size};
    ASSERT_OK(huddle_join(nullptr, &self.group));
    expect_working_sum(self, 300'000);
    EXPECT_OK(huddle_leave(self.group));
  };
  return Process(body, {{"RANK", concat(rank)},
                        {"WORLD_SIZE", concat(size)},
                        {"HUDDLE_SOCKET", daemon.socket()},
                        {"HUDDLE_STORE", store}});
}

class Replacement : public testing::TestWithParam<int> {};

INSTANTIATE_TEST_SUITE_P(Rank, Replacement, testing::Values(0, 2));

TEST_P(Replacement, TakesTheLostRanksNumberAndTheSurvivorsGetTheirsBack) {
  const int lost = GetParam();
  Nodes nodes(3);
  Milestone under_way;
  Job job(nodes, {0, 0, 1, 1}, [&](Self& self) {
    const int place = self.rank;
    expect_failure(sum_until_it_fails(self, under_way), HUDDLE_ERROR_RANK_LOST, lost, "died");
    std::vector<int> survivors{0, 1, 2, 3};
    std::erase(survivors, lost);
    expect_shrink_to(self, survivors);
    expect_growth(self, place, 4);
  });
  under_way.await(4);
  job.kill(lost);
  EXPECT_EQ(newcomer(nodes[2], "file://" + job.store(), lost, 4).wait(), 0);
}

TEST(Grow, AdmitsNewcomersBeyondTheOldSizeAtAnotherStore) {
  Nodes nodes(2);
  const TempDir directory;
  const std::string store = "file://" + directory.path();
  Job job(nodes, {0, 1}, [&](Self& self) {
    huddle_grow_options options = HUDDLE_GROW_OPTIONS_INIT;
    options.size = 4;
    options.store_url = store.c_str();
    expect_growth(self, self.rank, 4, &options);
  });
  Process third = newcomer(nodes[1], store, 2, 4);
  EXPECT_EQ(newcomer(nodes[0], store, 3, 4).wait(), 0);
  EXPECT_EQ(third.wait(), 0);
}

TEST_P(Replacement, WaitsForTheNextTryIfAnotherNewcomerIsLate) {
  const int early = GetParam();
  Nodes nodes(2);
  Milestone under_way;
  Milestone tries;
  Job job(nodes, {0, 0, 1, 1}, [&](Self& self) {
    const int place = self.rank;
    under_way.reach();
    if (place == early || place == 3) return;
    EXPECT_NE(huddle_barrier(self.group, nullptr, nullptr), HUDDLE_OK);
    expect_shrink_to(self, early == 0 ? std::vector{1, 2} : std::vector{0, 1});
    huddle_grow_options options = HUDDLE_GROW_OPTIONS_INIT;
    options.timeout_ms = 1000;
    huddle_group* grown = nullptr;
    EXPECT_EQ(huddle_grow(self.group, &options, &grown), HUDDLE_ERROR_TIMEOUT);
    EXPECT_OK(huddle_barrier(self.group, nullptr, nullptr));
    tries.reach();
    expect_growth(self, place, 4);
  });
  under_way.await(4);
  Process first = newcomer(nodes[0], "file://" + job.store(), early, 4);
  tries.await(2);
  EXPECT_EQ(newcomer(nodes[1], "file://" + job.store(), 3, 4).wait(), 0);
  EXPECT_EQ(first.wait(), 0);
}

TEST(Grow, ThatTimesOutNamesTheNewcomerAndLeavesTheGroupUsable) {
  Nodes nodes(2);
  Milestone gave_up;
  Job job(nodes, {0, 1}, [&](Self& self) {
    huddle_grow_options options = HUDDLE_GROW_OPTIONS_INIT;
    options.size = 3;
    options.timeout_ms = 1000;
    huddle_group* grown = nullptr;
    expect_failure(huddle_grow(self.group, &options, &grown), HUDDLE_ERROR_TIMEOUT, 2,
                   "^growing group \"world\" .*rank 2 has not joined");
    expect_working_sum(self);
    gave_up.reach();
    options.timeout_ms = 0;
    expect_growth(self, self.rank, 3, &options);
  });
  gave_up.await(2);
  EXPECT_EQ(newcomer(nodes[1], "file://" + job.store(), 2, 3).wait(), 0);
}

TEST(Grow, EndsAtOnceIfAnOldRankDies) {
  Nodes nodes(2);
  Milestone growing;
  Job job(nodes, {0, 1, 1}, [&](Self& self) {
    growing.reach();
    if (self.rank == 2) pause();
    huddle_grow_options options = HUDDLE_GROW_OPTIONS_INIT;
    options.size = 4;
    options.timeout_ms = -1;
    huddle_group* grown = nullptr;
    expect_failure(huddle_grow(self.group, &options, &grown), HUDDLE_ERROR_RANK_LOST, 2,
                   "rank 2 .* died");
    expect_shrink_to(self, {0, 1});
  });
  growing.await(3);
  job.kill(2);
}

TEST(Grow, RefusesBadArguments) {
  run({0, 0}, [](Self& self) {
    huddle_grow_options options = HUDDLE_GROW_OPTIONS_INIT;
    huddle_group* grown = nullptr;
    options.size = 1;
    expect_failure(huddle_grow(self.group, &options, &grown), HUDDLE_ERROR_ARGUMENT, -1,
                   "the size is 1, but the group had 2 ranks");
    options.struct_size = 8;
    expect_failure(huddle_grow(self.group, &options, &grown), HUDDLE_ERROR_ARGUMENT, -1,
                   "not sizeof.huddle_grow_options");
    expect_failure(huddle_grow(self.group, nullptr, nullptr), HUDDLE_ERROR_ARGUMENT, -1, "NULL");
    expect_working_sum(self);
  });
}

}  // namespace
}  // namespace huddle::harness
