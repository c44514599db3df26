// In a group that has only some of a job's ranks, errors also give the global ranks that they mean.
#include "tests/harness/tensor.h"

namespace huddle::harness {
namespace {

class GlobalRanks : public testing::TestWithParam<Placement> {};

INSTANTIATE_TEST_SUITE_P(, GlobalRanks,
                         testing::Values(Placement{0, 0, 0, 0}, Placement{0, 0, 1, 1}),
                         placement_name);

huddle_status join_members(Self& self, const std::vector<int>& members, std::int64_t timeout_ms) {
  huddle_join_options options = options_to_join(self, members);
  options.timeout_ms = timeout_ms;
  return huddle_join(&options, &self.group);
}

TEST_P(GlobalRanks, AreGivenForEachRankThatNeverCameToAJoin) {
  const auto body = [](Self& self) {
    if (self.rank != 1) return;
    expect_failure(join_members(self, {1, 2, 3}, 200), HUDDLE_ERROR_TIMEOUT, 1,
                   "rank 1 and rank 2 have not joined "
                   "\\(rank 1 of this group is global rank 2; rank 2 is global rank 3\\)$");
  };
  run(GetParam(), body, Job::Start::kUnjoined);
}

TEST_P(GlobalRanks, KeepGroupsOfOneNameApart) {
  const auto body = [](Self& self) {
    const std::vector<int> members{self.rank % 2, self.rank % 2 + 2};
    ASSERT_OK(join_members(self, members, 0));
    std::vector<int> met(2);
    ASSERT_OK(huddle_allgather(self.group, &self.rank, met.data(), 1, HUDDLE_INT32, {}, {}));
    EXPECT_EQ(met, members);
  };
  run(GetParam(), body, Job::Start::kUnjoined);
}

TEST_P(GlobalRanks, FollowRanksThroughSplitsAndShrinks) {
  run(GetParam(), [](Self& self) {
    huddle_group* reversed = nullptr;
    huddle_group* pair = nullptr;
    ASSERT_OK(huddle_split(self.group, 0, -self.rank, nullptr, &reversed));
    ASSERT_OK(huddle_split(reversed, self.rank % 2, 0, nullptr, &pair));
    if (self.rank % 2 == 0) {
      // This pair consists of the global ranks 2 and 0, in that order.
      huddle_group* again = nullptr;
      ASSERT_OK(huddle_shrink(pair, &again));
      std::array<int, 2> words{};
      const huddle_status status =
          self.rank == 0 ? huddle_send(again, words.data(), 1, HUDDLE_INT32, 0, 0, {}, {})
                         : huddle_recv(again, words.data(), 2, HUDDLE_INT32, 1, 0, {}, {}, {});
      expect_failure(status, HUDDLE_ERROR_MISMATCH, 1,
                     "\\(rank 0 of this group is global rank 2; rank 1 is global rank 0\\)$");
      EXPECT_OK(huddle_leave(again));
    }
    for (huddle_group* group : {pair, reversed}) EXPECT_OK(huddle_leave(group));
  });
}

TEST(Members, ThatMakeNoSenseAreRefused) {
  const auto body = [](Self& self) {
    expect_failure(join_members(self, {0, 3, 3}, 0), HUDDLE_ERROR_ARGUMENT, -1, "include 3 twice");
    expect_failure(join_members(self, {0, -2}, 0), HUDDLE_ERROR_ARGUMENT, -1, "include -2");
    huddle_join_options options = HUDDLE_JOIN_OPTIONS_INIT;
    options.rank = 1;
    expect_failure(huddle_join(&options, &self.group), HUDDLE_ERROR_ARGUMENT, -1,
                   "given as 1 with no size, but the launcher's is 0");
    options.members = &self.rank;
    expect_failure(huddle_join(&options, &self.group), HUDDLE_ERROR_ARGUMENT, -1, "no size");
    options.struct_size = sizeof(void*);
    expect_failure(huddle_join(&options, &self.group), HUDDLE_ERROR_ARGUMENT, -1,
                   "struct_size is 8");
  };
  run({0}, body, Job::Start::kUnjoined);
}

}  // namespace
}  // namespace huddle::harness
