#include <thread>

#include "tests/harness/faults.h"

namespace huddle::harness {
namespace {

class Shrink : public testing::TestWithParam<Placement> {
 protected:
  Nodes nodes_{*std::max_element(GetParam().begin(), GetParam().end()) + 1};
};

INSTANTIATE_TEST_SUITE_P(, Shrink, kTypicalPlacements, placement_name);

TEST_P(Shrink, SurvivorsGoOnAfterEachDeathUntilOneIsLeft) {
  Milestone under_way;
  Job job(nodes_, GetParam(), [&](Self& self) {
    for (const auto& [dead, left] : {std::pair{0, std::vector{1, 2, 3}}, {1, {0, 2}}, {1, {0}}}) {
      expect_failure(sum_until_it_fails(self, under_way, alternating(self.rank)),
                     HUDDLE_ERROR_RANK_LOST, dead, "died");
      expect_shrink_to(self, left);
    }
  });
  for (const auto& [sums, victim] : {std::pair{4, 0}, {7, 2}, {9, 3}}) {
    under_way.await(sums);
    job.kill(victim);
  }
}

TEST_P(Shrink, WaitsForARankThatIsSlowButNotForOneThatLeaves) {
  Milestone shrinking;
  Job(nodes_, GetParam(), [&](Self& self) {
    if (self.rank == 1) return shrinking.await(2);
    if (self.rank == 2) {
      shrinking.await(2);
      EXPECT_NE(huddle_barrier(self.group, nullptr, nullptr), HUDDLE_OK);
      EXPECT_THAT(huddle_last_error(),
                  testing::ContainsRegex("is shrinking the group|has left the group"));
    }
    shrinking.reach();
    expect_shrink_to(self, {0, 2, 3});
  }).finish();
}

TEST_P(Shrink, LeavesOutTheRanksThatATimeoutWasBlamedOnAndTellsThemWhenTheyCome) {
  Milestone shrunk;
  Job(nodes_, GetParam(), [&](Self& self) {
    if (self.rank == 1 || self.rank == 3) {
      shrunk.await(2);
      huddle_group* smaller = self.group;
      expect_failure(huddle_shrink(self.group, &smaller), HUDDLE_ERROR_RANK_LOST, self.rank,
                     "shrinking group \"world\" failed: rank . .* is not among the survivors");
      EXPECT_EQ(smaller, nullptr);
      return;
    }
    const huddle_call_options options = with_timeout(1000);
    expect_failure(huddle_barrier(self.group, &options, nullptr), HUDDLE_ERROR_TIMEOUT, 1,
                   "rank 1 ");
    expect_shrink_to(self, {0, 2});
    shrunk.reach();
  }).finish();
}

TEST_P(Shrink, EndsPendingCallsAndKeepsEveryRankThatAsks) {
  Job(nodes_, GetParam(), [&](Self& self) {
    int word = 0;
    huddle_request* request = nullptr;
    ASSERT_OK(huddle_recv(self.group, &word, 1, HUDDLE_INT32, HUDDLE_ANY_SOURCE, 0, nullptr,
                          nullptr, &request));
    EXPECT_EQ(huddle_shrink(self.group, nullptr), HUDDLE_ERROR_ARGUMENT);
    expect_shrink_to(self, {0, 1, 2, 3});
    EXPECT_EQ(huddle_wait(request, 0), HUDDLE_ERROR_ABORTED);
    huddle_request_free(request);
  }).finish();
}

TEST_P(Shrink, IsEndedByAnAbortFromAnotherThreadAndTheRestGoOn) {
  Milestone asked;
  Milestone interrupted;
  Job(nodes_, GetParam(), [&](Self& self) {
    if (self.rank != 0) {
      EXPECT_EQ(huddle_barrier(self.group, nullptr, nullptr), HUDDLE_ERROR_ABORTED);
      asked.reach();
      interrupted.await();
      return expect_shrink_to(self, {1, 2, 3});
    }
    const std::jthread aborter([&] {
      asked.await(3);
      EXPECT_OK(huddle_abort(self.group));
    });
    huddle_group* smaller = nullptr;
    expect_failure(huddle_shrink(self.group, &smaller), HUDDLE_ERROR_ABORTED, 0,
                   "rank 0 aborted it");
    // Once the daemon has answered a later request, it has seen this rank withdraw from the shrink.
    RawClient(nodes_[0]).node_info();
    interrupted.reach();
  }).finish();
}

TEST(ShrinkAfterALostDaemon, GoesOnWithoutItsRanksWhichAreToldWhy) {
  Nodes nodes(3);
  Milestone under_way;
  Job job(nodes, {0, 0, 1, 2}, [&](Self& self) {
    EXPECT_EQ(sum_until_it_fails(self, under_way), HUDDLE_ERROR_DAEMON_LOST);
    if (self.rank >= 2) return expect_shrink_to(self, {2, 3});
    huddle_group* smaller = nullptr;
    expect_failure(huddle_shrink(self.group, &smaller), HUDDLE_ERROR_DAEMON_LOST, -1,
                   "daemon at .* died");
  });
  under_way.await(4);
  nodes[0].end_with(SIGKILL);
}

}  // namespace
}  // namespace huddle::harness
