// Tests of a lane with so many ranks that they form a tree of sets.
#include <sched.h>
#include <sys/resource.h>

#include <csignal>
#include <thread>

#include "tests/libclient/lane/fixture.h"

namespace huddle::harness {
namespace {

/// More than two levels of sets can hold.
constexpr int kThreeLevels = 67;
constexpr int kTwoLevels = 19;

class LaneOfManyRanks : public testing::Test {
 protected:
  Job start(int ranks, const Job::Body& body) {
    return start_with_lane(nodes_, in_blocks(ranks, 1), body);
  }

  Nodes nodes_{1};
};

long times_slept() {
  rusage usage{};
  getrusage(RUSAGE_THREAD, &usage);
  return usage.ru_nvcsw;
}

TEST_F(LaneOfManyRanks, TouchesUnderAMebibyteForEachRankInCallsOf64KiB) {
  constexpr std::uint32_t kCalls = 70;
  Milestone done;
  Milestone measured;
  Job job = start(kThreeLevels, [&](Self& self) {
    for (std::uint32_t salt = 0; salt < kCalls; ++salt) {
      expect_working_sum(self, 16 << 10, Memory::kPrivate, salt);
    }
    done.reach();
    measured.await();
  });
  done.await(kThreeLevels);
  long kibibytes = process_status(nodes_[0].pid(), "Pss_Shmem", "smaps_rollup");
  for (int rank = 0; rank < kThreeLevels; ++rank) {
    kibibytes += process_status(job[rank].pid(), "Pss_Shmem", "smaps_rollup");
    // A sanitizer's shadow memory has page tables of its own.
    if (!kSanitized) kibibytes += process_status(job[rank].pid(), "VmPTE");
  }
  measured.reach();
  EXPECT_LT(kibibytes / kThreeLevels, 1024);
  expect_lane_calls(nodes_[0], kCalls);
}

TEST_F(LaneOfManyRanks, LetsARankSleepThroughWhatOthersSendEachOther) {
  constexpr std::uint32_t kExchanges = 300;
  start(kTwoLevels, [](Self& self) {
    const long before = times_slept();
    const Time began = Clock::now();
    for (std::uint32_t salt = 0; self.rank < 2 && salt < kExchanges; ++salt) {
      // This is long enough for the peer to fall asleep.
      if (self.rank == 0) std::this_thread::sleep_for(std::chrono::microseconds(500));
      expect_working_exchange(self, 1 - self.rank, 10, salt);
    }
    ASSERT_OK(huddle_barrier(self.group, nullptr, nullptr));
    if (self.rank < 2) return;
    // A rank that waits looks after its daemon now and then.
    EXPECT_LT(times_slept() - before, 20 + (Clock::now() - began) / std::chrono::milliseconds(20));
  }).finish();
}

TEST_F(LaneOfManyRanks, NamesTheOddRankAndWritesNothing) {
  start(kThreeLevels, [](Self& self) {
    expect_working_sum(self);
    const Words tensor = filled(Memory::kPrivate, self.rank == 41 ? 5001 : 5000, self.rank, 0);
    expect_failure(sum_in_place(self.group, tensor), HUDDLE_ERROR_MISMATCH, 41, "5001");
    EXPECT_TRUE(tensor.holds(input_of(self.rank)));
  }).finish();
}

TEST_F(LaneOfManyRanks, BlamesARankThatStopsInTheMiddleOfItsCalls) {
  constexpr int kStopped = 11;
  Milestone under_way;
  Milestone timed_out;
  Job job = start(kTwoLevels, [&](Self& self) {
    const Words tensor(Memory::kPrivate, 300'000);
    ASSERT_OK(sum_in_place(self.group, tensor));
    under_way.reach();
    const huddle_call_options options = with_timeout(2000);
    huddle_status status = HUDDLE_OK;
    while (status == HUDDLE_OK) status = sum_in_place(self.group, tensor, &options);
    expect_failure(status, HUDDLE_ERROR_TIMEOUT, kStopped, "rank 11");
    timed_out.reach();
  });
  under_way.await(kTwoLevels);
  job[kStopped].freeze();
  timed_out.await(kTwoLevels - 1);
  job[kStopped].signal(SIGCONT);
}

TEST_F(LaneOfManyRanks, NamesARankThatDiesAndGoesOnWithoutIt) {
  Milestone under_way;
  Job job = start(kTwoLevels, [&](Self& self) {
    expect_failure(sum_until_it_fails(self, under_way), HUDDLE_ERROR_RANK_LOST, 0, "rank 0");
    huddle_group* smaller = nullptr;
    ASSERT_OK(huddle_shrink(self.group, &smaller));
    expect_working_sum({self.rank - 1, self.size - 1, smaller}, 100'000);
    EXPECT_OK(huddle_leave(smaller));
  });
  under_way.await(kTwoLevels);
  job.kill(0);
}

// The ranks alternate between the sockets, so their sets are not runs of ranks. A sum of floats
// shows whether it is still taken in the order of the ranks.
TEST(LaneOnTwoSockets, AddsInTheOrderOfTheRanksThoughItsSetsDoNot) {
  cpu_set_t allowed;
  ASSERT_EQ(sched_getaffinity(0, sizeof allowed, &allowed), 0);
  if (!CPU_ISSET(0, &allowed) || !CPU_ISSET(1, &allowed)) GTEST_SKIP() << "it needs CPUs 0 and 1";
  Nodes nodes(0);
  nodes.add({}, {"env", "HWLOC_SYNTHETIC=package:2 [numa] l3:1 pu:1"});
  const auto term_of = [](int rank) { return rank % 3 == 0 ? 1e8F : 3.3F * float(rank) - 5e7F; };
  const auto body = [&](Self& self) {
    cpu_set_t own{};
    CPU_SET(self.rank % 2, &own);
    ASSERT_EQ(sched_setaffinity(0, sizeof own, &own), 0);
    self = join_with_lane(self, "on");
    float sum = 0;
    for (int rank = 0; rank < self.size; ++rank) sum += term_of(rank);
    for (const std::size_t count : {1, 500, 100'000}) {
      const Tensor<float> tensor(Memory::kPrivate, count, term_of(self.rank));
      ASSERT_OK(huddle_allreduce(self.group, tensor.data(), tensor.data(), count, HUDDLE_FLOAT32,
                                 HUDDLE_SUM, nullptr, nullptr));
      EXPECT_TRUE(tensor.holds([&](std::size_t) { return sum; }));
    }
  };
  Job(nodes, in_blocks(kTwoLevels, 1), body, kUnjoined).finish();
  expect_lane_calls(nodes[0], 3);
}

// The others wait for the frozen rank's header, and so have not given the daemon their input.
TEST(LaneTree, ATimeoutBlamesOnlyTheFrozenRankWhicheverPathTheCallWouldTake) {
  constexpr int kFrozen = 3;
  for (const int rank_without_lane : {-1, 5}) {
    Nodes nodes(1);
    Milestone posted;
    Milestone frozen;
    Milestone timed_out;
    const auto body = [&](Self& self) {
      // An input of one chunk would be staged for the daemon just in case.
      const Words tensor(Memory::kPrivate, 200'000);
      const huddle_call_options options = with_timeout(self.rank == 0 ? 1000 : -1);
      huddle_request* barrier = nullptr;
      huddle_request* sum = nullptr;
      // Behind its pending barrier, that rank posts the sum but holds the header back.
      if (self.rank != kFrozen) frozen.await();
      ASSERT_OK(huddle_barrier(self.group, nullptr, self.rank == kFrozen ? &barrier : nullptr));
      // Only rank 0 has a timeout, which starts once all others have called.
      if (self.rank == 0) posted.await(5);
      ASSERT_OK(sum_in_place(self.group, tensor, &options, &sum));
      posted.reach();
      expect_failure(huddle_wait(sum, -1), HUDDLE_ERROR_TIMEOUT, kFrozen,
                     "s: rank 3 \\([^)]*\\) has stopped in mid-call");
      timed_out.reach();
      huddle_request_free(barrier);
      huddle_request_free(sum);
    };
    Job job = start_with_lane(nodes, Placement(6, 0), body, rank_without_lane);
    posted.await();
    job[kFrozen].freeze();
    frozen.reach();
    timed_out.await();
    job[kFrozen].signal(SIGCONT);
  }
}

}  // namespace
}  // namespace huddle::harness
