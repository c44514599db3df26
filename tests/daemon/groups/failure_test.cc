// When a rank or a daemon fails, every other rank gets an error that names it.

#include <csignal>
#include <thread>

#include "tests/harness/tensor.h"

namespace huddle::harness {
namespace {

constexpr const char* kPlace = R"(\(pid [0-9]+ on [^)]+\))";

/// Sums until a call fails, checking each that does not.
huddle_status sum_until_failure(const Self& self, Milestone& under_way) {
  return sum_until_it_fails(self, under_way, alternating(self.rank), 3 << 20);
}

class Failure : public testing::TestWithParam<Placement> {
 protected:
  Nodes nodes_{*std::max_element(GetParam().begin(), GetParam().end()) + 1};
};
INSTANTIATE_TEST_SUITE_P(Nodes, Failure, kTypicalPlacements, placement_name);

TEST_P(Failure, SurvivorsNameTheRankThatDied) {
  Milestone under_way;
  Job job(nodes_, GetParam(), [&](Self& self) {
    const std::string words = concat(" in group \"world\" failed: rank 2 ", kPlace, " died$");
    expect_failure(sum_until_failure(self, under_way), HUDDLE_ERROR_RANK_LOST, 2,
                   "^allreduce #[0-9]+" + words);
    expect_failure(huddle_barrier(self.group, nullptr, nullptr), HUDDLE_ERROR_RANK_LOST, 2,
                   "^barrier #[0-9]+" + words);
  });
  under_way.await(4);
  job.kill(2);
  job.finish();
  EXPECT_EQ(nodes_[0].metric("huddle_errors_total", {"cause=\"rank_lost\""}), 1);
  // A call in a group that has already failed returns without waiting to be counted.
  EXPECT_TRUE(eventually([&] {
    return nodes_[0].find_metric("huddle_operations_total", {"barrier", "status=\"rank_lost\""}) ==
           1;
  }));
}

TEST_P(Failure, ARankIsDeadEvenIfItsChildKeepsItsSocketOpen) {
  Milestone forked;
  Milestone named;
  Job job(nodes_, GetParam(), [&](Self& self) {
    if (self.rank != 1) {
      expect_failure(huddle_barrier(self.group, nullptr, nullptr), HUDDLE_ERROR_RANK_LOST, 1,
                     "died");
      named.reach();
      return;
    }
    // _Fork runs no fork handlers, so libhuddle cannot close the socket in the child.
    if (_Fork() == 0)
      _exit(eventually([&] { return named.count() == 3; }, 5 * kWaitTimeout) ? 0 : 1);
    forked.reach();
    pause();
  });
  forked.await();
  job.kill(1);
  named.await(3);
}

TEST_P(Failure, ARankThatLeavesBeforeTheFirstCallIsNamed) {
  Job(nodes_, GetParam(), [](Self& self) {
    if (self.rank == 2) return;
    expect_failure(huddle_barrier(self.group, nullptr, nullptr), HUDDLE_ERROR_RANK_LOST, 2,
                   concat("^barrier #1 .* rank 2 ", kPlace, " has left the group$"));
  }).finish();
}

TEST(Leaving, RanksThatLeaveBecauseAnotherDidAreNeverBlamed) {
  Nodes nodes(5);
  for (int round = 0; round < 60; ++round) {
    Job(nodes, interleaved(5, 5), [](Self& self) {
      ASSERT_OK(huddle_barrier(self.group, nullptr, nullptr));
      if (self.rank == 4) return;
      expect_failure(huddle_barrier(self.group, nullptr, nullptr), HUDDLE_ERROR_RANK_LOST, 4,
                     "has left");
    }).finish();
  }
}

TEST_P(Failure, ARankThatExitsAfterItsLastCallDisturbsNobody) {
  for (int round = 0; round < 10; ++round) {
    Job(nodes_, GetParam(), [&](Self& self) {
      expect_working_sum(self, 1 << 20, alternating(self.rank + round));
      self.group = nullptr;
    }).finish();
  }
}

TEST_P(Failure, ATimeoutNamesTheRankThatNeverCalled) {
  Milestone timed_out;
  Job(nodes_, GetParam(), [&](Self& self) {
    ASSERT_OK(huddle_barrier(self.group, nullptr, nullptr));
    if (self.rank == 2) timed_out.await(3);
    huddle_request* request = nullptr;
    const huddle_call_options options = with_timeout(1500);
    ASSERT_OK(huddle_barrier(self.group, &options, &request));
    expect_failure(huddle_wait(request, -1), HUDDLE_ERROR_TIMEOUT, 2,
                   concat("^barrier #2 in group \"world\" timed out after 1.5 s: rank 2 ", kPlace,
                          " has not called it\\. root cause: rank 2 ", kPlace,
                          " has not called barrier #2 in group \"world\"\\. rank 2 is [a-z]+, and "
                          "its last call was barrier #1 in group \"world\", [0-9.]+ s ago$"));
    huddle_request_free(request);
    timed_out.reach();
  }).finish();
}

TEST_P(Failure, ATimeoutNamesTheRankThatStoppedInMidCall) {
  Milestone posted;
  Milestone frozen;
  Milestone timed_out;
  Job job(nodes_, GetParam(), [&](Self& self) {
    const Words tensor(Memory::kPrivate, 8 << 20);
    const huddle_call_options options = with_timeout(self.rank == 1 ? -1 : 2000);
    if (self.rank != 1) frozen.await();
    huddle_request* request = nullptr;
    ASSERT_OK(sum_in_place(self.group, tensor, &options, &request));
    posted.reach();
    expect_failure(huddle_wait(request, -1), HUDDLE_ERROR_TIMEOUT, 1,
                   "rank 1 .* stopped in mid-call");
    huddle_request_free(request);
    timed_out.reach();
  });
  posted.await();
  job[1].freeze();
  frozen.reach();
  timed_out.await(3);
  job[1].signal(SIGCONT);
}

struct Difference {
  huddle_status (*call)(huddle_group*, void*);
  const char* words;
};

huddle_status allreduce_of(huddle_group* group, void* data, std::size_t count,
                           huddle_dtype dtype = HUDDLE_FLOAT32, huddle_op op = HUDDLE_SUM) {
  return huddle_allreduce(group, data, data, count, dtype, op, nullptr, nullptr);
}

const Difference kDifferences[] = {
    {[](huddle_group* g, void* data) { return allreduce_of(g, data, 9001, HUDDLE_INT32); },
     "passed 9001 x int32, but the others passed 12007 x float32"},
    {[](huddle_group* g, void* data) { return allreduce_of(g, data, 12007, HUDDLE_INT32); },
     "passed 12007 x int32, but the others passed 12007 x float32"},
    {[](huddle_group* g, void* data) { return allreduce_of(g, data, 0); },
     "passed 0 x float32, but the others passed 12007 x float32"},
    {[](huddle_group* g, void* data) { return allreduce_of(g, data, 4'000'000); },
     "passed 4000000 x float32, but the others passed 12007 x float32"},
    {[](huddle_group* g, void* data) {
       return allreduce_of(g, data, 12007, HUDDLE_FLOAT32, HUDDLE_MAX);
     },
     "passed op max, but the others passed op sum"},
    {[](huddle_group* g, void*) { return huddle_barrier(g, nullptr, nullptr); },
     "called barrier, but the others called allreduce"},
    {[](huddle_group* g, void* data) {
       huddle_call_options options = HUDDLE_CALL_OPTIONS_INIT;
       options.algorithm = HUDDLE_ALGORITHM_RING_CHUNKED;
       return huddle_allreduce(g, data, data, 12007, HUDDLE_FLOAT32, HUDDLE_SUM, &options, nullptr);
     },
     "passed algorithm ring_chunked, but the others passed algorithm auto"},
};

TEST_P(Failure, AMismatchNamesTheOddRankAndBothValuesAndWritesNothing) {
  const auto body = [](Self& self) {
    Words tensor(alternating(self.rank), 4'000'000);
    tensor.fill(input_of(self.rank));
    int round = 0;
    for (const Difference& difference : kDifferences) {
      const int culprit = round++ % self.size;
      const Self member = join_named(self, "train");
      const huddle_status status = self.rank == culprit
                                       ? difference.call(member.group, tensor.data())
                                       : allreduce_of(member.group, tensor.data(), 12007);
      const auto words = concat("in group \"train\" failed: rank ", culprit, " ", difference.words);
      expect_failure(status, HUDDLE_ERROR_MISMATCH, culprit, words);
      expect_failure(huddle_barrier(member.group, nullptr, nullptr), HUDDLE_ERROR_MISMATCH, culprit,
                     words);
      EXPECT_OK(huddle_leave(member.group));
    }
    EXPECT_TRUE(tensor.holds(input_of(self.rank)));
    expect_working_sum(self);
  };
  Job(nodes_, GetParam(), body).finish();
}

TEST_P(Failure, AnAbortFromAnotherThreadEndsEveryRanksWait) {
  Milestone waiting;
  Milestone aborted;
  Job(nodes_, GetParam(), [&](Self& self) {
    // Rank 3 calls only after the others have seen the abort. Until its node has heard of it, the
    // call could still complete there.
    if (self.rank == 3) aborted.await(3);
    const Words tensor(Memory::kShared, 1000, 1);
    huddle_request* request = nullptr;
    ASSERT_OK(sum_in_place(self.group, tensor, nullptr, &request));
    waiting.reach();
    const std::jthread aborter([&] {
      if (self.rank != 1) return;
      waiting.await(3);
      EXPECT_OK(huddle_abort(self.group));
    });
    expect_failure(huddle_wait(request, -1), HUDDLE_ERROR_ABORTED, 1, "rank 1 .*aborted the group");
    aborted.reach();
    huddle_request_free(request);
    EXPECT_TRUE(tensor.holds([](std::size_t) { return 1; }));
  }).finish();
}

void expect_loss_of_second_node(int signal, const char* local_words, const char* remote_words) {
  Nodes nodes(3);
  Milestone under_way;
  Job job(nodes, {0, 1, 1, 2}, [&](Self& self) {
    const huddle_status status = sum_until_failure(self, under_way);
    const bool local = self.rank == 1 || self.rank == 2;
    expect_failure(status, HUDDLE_ERROR_DAEMON_LOST, local && signal == SIGKILL ? -1 : 1,
                   local ? local_words : remote_words);
  });
  under_way.await(4);
  EXPECT_EQ(nodes[1].end_with(signal), signal == SIGKILL ? 128 + SIGKILL : 0);
}

TEST(LostDaemon, OneThatIsKilledIsReportedOnEveryNode) {
  expect_loss_of_second_node(SIGKILL, "the daemon at .* died",
                             "failed: rank 1 .* and rank 2 .* cannot be reached");
}

TEST(LostDaemon, OneThatIsStoppedSaysSo) {
  const char* words = "failed: rank 1 .* and rank 2 .* the daemon was stopped";
  expect_loss_of_second_node(SIGTERM, words, words);
}

TEST(LostDaemon, AFrozenOneCannotConfirmAndNeverReportsSuccessFromRefilledBuffers) {
  Nodes nodes(1);
  Milestone joined;
  Milestone frozen;
  Milestone refilled;
  Job job(nodes, {0, 0, 0}, [&](Self& self) {
    const Words tensor(self.rank == 1 ? Memory::kPrivate : Memory::kShared, kTooManyForLane, 1);
    joined.reach();
    frozen.await();
    const huddle_call_options options = with_timeout(self.rank == 2 ? -1 : 100);
    const huddle_status status = sum_in_place(self.group, tensor, &options);
    if (self.rank == 2) {
      expect_failure(status, HUDDLE_ERROR_TIMEOUT, 0, "rank 0 .* gave up on its daemon");
      return;
    }
    expect_failure(status, self.rank == 0 ? HUDDLE_ERROR_UNCONFIRMED : HUDDLE_ERROR_TIMEOUT, -1,
                   "timed out after 0.1 s: the daemon at .* does not answer");
    for (std::uint32_t& element : tensor) element = 2;
    refilled.reach();
    refilled.await(3);
  });
  joined.await(3);
  nodes[0].process().freeze();
  frozen.reach();
  refilled.await(2);
  nodes[0].process().signal(SIGCONT);
  EXPECT_EQ(job[2].wait(), 0);
  refilled.reach();
}

}  // namespace
}  // namespace huddle::harness
