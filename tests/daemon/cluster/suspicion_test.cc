// When silence fails a call, and when it does not.
#include <thread>

#include "tests/harness/faults.h"

namespace huddle::harness {
namespace {

using namespace std::chrono_literals;

const std::vector<std::string> kOneSecond{"--peer-timeout", "1"};
/// Longer than the peer timeout, and than the calls' timeouts in these tests.
constexpr auto kLongSilence = 3500ms;

TEST(Silence, FailsOnlyTheGroupThatHasWaitedOutItsPeerTimeout) {
  Nodes nodes(2);
  Milestone under_way;
  Milestone failed;
  Job patient(nodes, {0, 1}, [&](Self& self) {
    expect_working_sum(self);
    under_way.reach();
    for (std::uint32_t is_over = 0; is_over == 0;) {
      is_over = failed.count();
      ASSERT_OK(
          huddle_allreduce(self.group, &is_over, &is_over, 1, HUDDLE_UINT32, HUDDLE_MAX, {}, {}));
    }
  });
  const auto hasty = [&](Self& self) {
    setenv("HUDDLE_PEER_TIMEOUT", "1.5", 1);
    ASSERT_OK(huddle_join(nullptr, &self.group));
    const huddle_status status = sum_until_it_fails(self, under_way);
    expect_failure(status, HUDDLE_ERROR_DAEMON_LOST, self.rank == 0 ? 1 : -1,
                   self.rank == 0 ? "rank 1 .* has been silent for" : "has been frozen for 1.5 s");
    failed.reach();
  };
  Job job(nodes, {0, 1}, hasty, Job::Start::kUnjoined);
  under_way.await(4);
  nodes[1].process().freeze();
  failed.await(2);
  nodes[1].process().signal(SIGCONT);
}

TEST(Silence, DoesNoHarmWhileNoCallWaitsForTheSilentNode) {
  Nodes nodes(2, kOneSecond);
  Milestone linked;
  Milestone resumed;
  Job job(nodes, {0, 0, 1}, [&](Self& self) {
    expect_working_sum(self);
    // Rank 0 waits for a rank of its own node, and rank 1 has a receive that it does not wait for.
    int word = 7;
    huddle_request* early = nullptr;
    if (self.rank == 1) {
      ASSERT_OK(huddle_recv(self.group, &word, 1, HUDDLE_INT32, 2, 0, {}, {}, &early));
    }
    linked.reach();
    if (self.rank == 0) {
      EXPECT_OK(huddle_recv(self.group, &word, 1, HUDDLE_INT32, 1, 0, {}, {}, {}));
    }
    EXPECT_TRUE(
        eventually([&] { return huddle_check(self.group) != HUDDLE_OK || resumed.count() != 0; }));
    if (self.rank != 0) {
      EXPECT_OK(huddle_send(self.group, &self.rank, 1, HUDDLE_INT32, self.rank - 1, 0, {}, {}));
    }
    if (early != nullptr) finish(early);
    expect_working_sum(self);
  });
  linked.await(3);
  nodes[1].process().freeze();
  std::this_thread::sleep_for(kLongSilence);
  nodes[1].process().signal(SIGCONT);
  resumed.reach();
}

TEST(Silence, EndsACallAtItsOwnTimeoutAndTheShrinkDoesNotWaitAgain) {
  Nodes nodes(2);
  Milestone linked;
  Milestone frozen;
  Milestone shrunk;
  Job job(nodes, {0, 0, 1}, [&](Self& self) {
    expect_working_sum(self);
    linked.reach();
    if (self.rank == 2) return shrunk.await(2);
    frozen.await();
    const huddle_call_options options = with_timeout(500);
    expect_failure(huddle_barrier(self.group, &options, nullptr), HUDDLE_ERROR_TIMEOUT, 2,
                   "rank 2 .* has a daemon that does not answer");
    expect_shrink_to(self, {0, 1});
    shrunk.reach();
  });
  linked.await(3);
  nodes[1].process().freeze();
  frozen.reach();
  shrunk.await(2);
  nodes[1].process().signal(SIGCONT);
}

class Suspension : public testing::TestWithParam<std::vector<int>> {};

// Rank 0 is in the middle of a call when the ranks are suspended, along with some of the daemons.
TEST_P(Suspension, CountsTowardsNoTimeout) {
  Nodes nodes(2, kOneSecond);
  Milestone linked;
  Milestone resumed;
  Job job(nodes, {0, 1}, [&](Self& self) {
    expect_working_sum(self);
    linked.reach();
    if (self.rank == 1) resumed.await();
    const huddle_call_options options = with_timeout(2500);
    EXPECT_OK(huddle_barrier(self.group, &options, nullptr));
  });
  linked.await(2);
  ASSERT_TRUE(eventually([&] { return nodes[0].metric("huddle_calls_in_flight") == 1; }));
  std::vector<const Process*> suspended{&job[0], &job[1]};
  for (const int node : GetParam()) suspended.push_back(&nodes[node].process());
  for (const Process* process : suspended) process->freeze();
  std::this_thread::sleep_for(kLongSilence);
  for (const Process* process : suspended) process->signal(SIGCONT);
  resumed.reach();
}

INSTANTIATE_TEST_SUITE_P(Daemons, Suspension,
                         testing::Values(std::vector<int>{}, std::vector{1}, std::vector{0, 1}),
                         [](const auto& it) { return concat(it.param.size(), "_of_2"); });

TEST(StoppedRank, DoesNotPutOffTheTimeoutOfOneThatPolls) {
  Nodes nodes(1);
  Milestone stopped;
  Milestone timed_out;
  Job job(nodes, {0, 0, 0}, [&](Self& self) {
    if (self.rank == 2) return timed_out.await();
    if (self.rank == 1) {
      EXPECT_EQ(huddle_barrier(self.group, nullptr, nullptr), HUDDLE_ERROR_TIMEOUT);
      return;
    }
    stopped.await();
    const huddle_call_options options = with_timeout(1500);
    huddle_request* request = nullptr;
    ASSERT_OK(huddle_barrier(self.group, &options, &request));
    int done = 0;
    EXPECT_TRUE(eventually([&] { return huddle_test(request, &done) != HUDDLE_OK; }));
    timed_out.reach();
    expect_failure(huddle_wait(request, 0), HUDDLE_ERROR_TIMEOUT, 2, "has not called it");
    huddle_request_free(request);
  });
  ASSERT_TRUE(eventually([&] { return nodes[0].metric("huddle_calls_in_flight") == 1; }));
  job[1].freeze();
  stopped.reach();
  timed_out.await();
  job[1].signal(SIGCONT);
}

TEST(SuspendedShrink, LeavesOutNoRankForTheTimeOfTheSuspension) {
  Nodes nodes(1);
  Milestone shrinking;
  Milestone resumed;
  const auto body = [&](Self& self) {
    huddle_join_options options = HUDDLE_JOIN_OPTIONS_INIT;
    options.timeout_ms = 2500;
    ASSERT_OK(huddle_join(&options, &self.group));
    if (self.rank == 1) {
      EXPECT_TRUE(eventually([&] { return huddle_check(self.group) != HUDDLE_OK; }));
      // The daemon has the request to shrink a moment after the group has failed.
      std::this_thread::sleep_for(std::chrono::milliseconds(200));
      shrinking.reach();
      resumed.await();
      std::this_thread::sleep_for(std::chrono::milliseconds(200));
    }
    expect_shrink_to(self, {0, 1});
  };
  Job job(nodes, {0, 0}, body, Job::Start::kUnjoined);
  shrinking.await();
  const std::array suspended{&job[0], &job[1], &nodes[0].process()};
  for (const Process* process : suspended) process->freeze();
  std::this_thread::sleep_for(kLongSilence);
  for (const Process* process : suspended) process->signal(SIGCONT);
  resumed.reach();
}

TEST(PeerTimeout, ThatIsNoNumberOfSecondsIsRefused) {
  const auto body = [](Self& self) {
    for (const char* value : {"soon", "0", "-1", "1e9"}) {
      setenv("HUDDLE_PEER_TIMEOUT", value, 1);
      expect_failure(huddle_join(nullptr, &self.group), HUDDLE_ERROR_ARGUMENT, -1,
                     "HUDDLE_PEER_TIMEOUT is .*, but must be from 1 to 86400 seconds");
    }
  };
  run({0}, body, Job::Start::kUnjoined);
}

}  // namespace
}  // namespace huddle::harness
