#include <thread>

#include "tests/harness/tensor.h"

namespace huddle::harness {
namespace {

huddle_request* start_sum(const Self& self, const Words& tensor) {
  huddle_request* request = nullptr;
  EXPECT_OK(sum_in_place(self.group, tensor, nullptr, &request));
  return request;
}

using Async = testing::TestWithParam<Placement>;
INSTANTIATE_TEST_SUITE_P(Nodes, Async, kTypicalPlacements, placement_name);

TEST_P(Async, ACallProgressesWhileItsCallerIsElsewhere) {
  Milestone finished;
  run(GetParam(), [&](Self& self) {
    // This is far more than the staging area holds, so the other ranks can finish only if this rank
    // keeps copying.
    Words tensor(Memory::kPrivate, 8 << 20);
    tensor.fill(input_of(self.rank));
    huddle_request* request = start_sum(self, tensor);
    if (self.rank == 1) finished.await(self.size - 1);
    finish(request);
    finished.reach();
    EXPECT_TRUE(tensor.holds(sum_of(self.size)));
  });
}

TEST_P(Async, ACallWhoseWaitFollowsStartsNoThreadUnlessTheWaitEndsFirst) {
  Milestone finished;
  run(GetParam(), [&](Self& self) {
    huddle_call_options options = HUDDLE_CALL_OPTIONS_INIT;
    options.flags = HUDDLE_CALL_WAIT_FOLLOWS;
    Words tensor(Memory::kPrivate, 8 << 20);
    const long threads = process_status(getpid(), "Threads");
    for (const bool leaves_it_alone : {false, self.rank == 1}) {
      EXPECT_EQ(process_status(getpid(), "Threads"), threads);
      tensor.fill(input_of(self.rank));
      huddle_request* request = nullptr;
      ASSERT_OK(sum_in_place(self.group, tensor, &options, &request));
      if (leaves_it_alone) {
        huddle_wait(request, 0);
        finished.await(2 * self.size - 1);
      }
      finish(request);
      finished.reach();
      EXPECT_TRUE(tensor.holds(sum_of(self.size)));
    }

    options.flags = self.rank == 1 ? 6 : 0;
    expect_failure(huddle_barrier(self.group, &options, nullptr), HUDDLE_ERROR_ARGUMENT, 1,
                   "passed the unknown flags 6");
  });
}

TEST_P(Async, ManyGroupsKeepOnlyAFewThreadsAndGetThemBackWhenTheyNeedThem) {
  constexpr int kGroups = 12;
  Milestone finished;
  run(GetParam(), [&](Self& self) {
    const long threads = process_status(getpid(), "Threads");
    std::vector<Self> groups(kGroups, self);
    for (Self& it : groups) ASSERT_OK(huddle_split(self.group, 0, self.rank, nullptr, &it.group));
    for (int call = 0; call < 2 * kGroups; ++call) {
      Words tensor(Memory::kPrivate, 400'000);
      tensor.fill(input_of(self.rank, call));
      huddle_request* request = nullptr;
      ASSERT_OK(sum_in_place(groups[call % kGroups].group, tensor, nullptr, &request));
      // The others finish only if a thread does this rank's part.
      if (self.rank == 1) finished.await((call + 1) * self.size - 1);
      finish(request);
      finished.reach();
      finished.await((call + 1) * self.size);
      EXPECT_TRUE(tensor.holds(sum_of(self.size, call)));
    }
    EXPECT_TRUE(eventually([&] { return process_status(getpid(), "Threads") <= threads + 4; }));
    for (const Self& it : groups) EXPECT_OK(huddle_leave(it.group));
  });
}

TEST_P(Async, RepeatedSmallCallsWhoseWaitsFollowEachKeepTheirOwnOutcome) {
  run(GetParam(), [](Self& self) {
    huddle_call_options options = HUDDLE_CALL_OPTIONS_INIT;
    options.flags = HUDDLE_CALL_WAIT_FOLLOWS;
    huddle_request* previous = nullptr;
    std::atomic<std::uint32_t> notified = 0;
    const auto count = [](void* counter) { ++*static_cast<std::atomic<std::uint32_t>*>(counter); };
    constexpr std::uint32_t kCalls = 300;
    for (std::uint32_t call = 0; call < kCalls; ++call) {
      Words tensor(alternating(static_cast<int>(call)), 4);
      tensor.fill(input_of(self.rank, call));
      huddle_request* request = nullptr;
      ASSERT_OK(sum_in_place(self.group, tensor, &options, &request));
      if (call % 5 == 0) {
        ASSERT_OK(huddle_notify(request, count, &notified));
      }
      // The earlier request has ended, whatever has become of this one.
      if (previous != nullptr) {
        EXPECT_OK(huddle_wait(previous, 0));
      }
      huddle_request_free(std::exchange(previous, nullptr));
      ASSERT_OK(huddle_wait(request, -1));
      ASSERT_TRUE(tensor.holds(sum_of(self.size, call)));
      huddle_request_free(call % 3 == 0 ? std::exchange(previous, request) : request);
    }
    huddle_request_free(previous);
    EXPECT_TRUE(eventually([&] { return notified == kCalls / 5; }));
    EXPECT_OK(huddle_barrier(self.group, nullptr, nullptr));
    EXPECT_EQ(notified, kCalls / 5);

    Words tensor(Memory::kPrivate, self.rank == 1 ? 5 : 4);
    huddle_request* request = nullptr;
    ASSERT_OK(sum_in_place(self.group, tensor, &options, &request));
    EXPECT_EQ(huddle_wait(request, -1), HUDDLE_ERROR_MISMATCH);
    huddle_request_free(request);
  });
}

TEST_P(Async, ACallThatIsOnlyPolledCompletes) {
  run(GetParam(), [](Self& self) {
    Words tensor(alternating(self.rank), 3 << 20);
    tensor.fill(input_of(self.rank));
    huddle_request* request = start_sum(self, tensor);
    EXPECT_TRUE(eventually([&] {
      int done = 0;
      EXPECT_OK(huddle_test(request, &done));
      return done != 0;
    }));
    huddle_request_free(request);
    EXPECT_TRUE(tensor.holds(sum_of(self.size)));
  });
}

TEST_P(Async, ACallbackRunsOnceThoughNobodyWaits) {
  Milestone registered;
  run(GetParam(), [&](Self& self) {
    const auto count = [](void* calls) { ++*static_cast<std::atomic<int>*>(calls); };
    std::atomic<int> calls = 0;
    Words tensor(alternating(self.rank), 100);
    tensor.fill(input_of(self.rank));
    if (self.rank == 0) registered.await(self.size - 1);
    huddle_request* request = start_sum(self, tensor);
    if (self.rank == 0) {
      EXPECT_OK(huddle_wait(request, -1));
      EXPECT_OK(huddle_notify(request, count, &calls));
      EXPECT_EQ(calls, 1);
    } else {
      EXPECT_OK(huddle_notify(request, count, &calls));
      expect_failure(huddle_notify(request, count, &calls), HUDDLE_ERROR_ARGUMENT, -1,
                     "has a callback already");
      EXPECT_EQ(calls, 0);
      registered.reach();
    }
    huddle_request_free(request);
    EXPECT_TRUE(eventually([&] { return calls != 0; }));
    EXPECT_TRUE(tensor.holds(sum_of(self.size)));
    expect_working_sum(self);
    EXPECT_EQ(calls, 1);
  });
}

TEST_P(Async, AWaitThatRunsOutLeavesTheCallPending) {
  Milestone waited;
  run(GetParam(), [&](Self& self) {
    Words tensor(Memory::kPrivate, 100);
    tensor.fill(input_of(self.rank));
    if (self.rank != 0) waited.await();
    huddle_request* request = start_sum(self, tensor);
    if (self.rank == 0) {
      expect_failure(huddle_wait(request, 20), HUDDLE_PENDING, -1, "still pending after 0.02 s");
      waited.reach();
    }
    finish(request);
    EXPECT_TRUE(tensor.holds(sum_of(self.size)));
  });
}

TEST_P(Async, ManyMoreCallsThanTheSubmissionQueueHoldsMayBePending) {
  run(GetParam(), [](Self& self) {
    std::vector<Words> tensors;
    std::vector<huddle_request*> requests;
    for (std::uint32_t i = 0; i < 1000; ++i) {
      const std::size_t count = i % 100 == 7 ? 900'000 : i % 50;
      tensors.emplace_back(alternating(self.rank + static_cast<int>(i / 3)), count);
      tensors.back().fill(input_of(self.rank, i));
      requests.push_back(start_sum(self, tensors.back()));
    }
    for (std::uint32_t i = 1000; i-- > 0;) {
      finish(requests[i]);
      ASSERT_TRUE(tensors[i].holds(sum_of(self.size, i))) << "call " << i;
    }
  });
}

TEST_P(Async, CallsOnOneBufferTakeEffectInOrder) {
  run(GetParam(), [](Self& self) {
    const Words tensor(alternating(self.rank), 400'000, 1);
    for (int i = 0; i < 5; ++i) huddle_request_free(start_sum(self, tensor));
    ASSERT_OK(huddle_barrier(self.group, nullptr, nullptr));
    EXPECT_TRUE(tensor.holds([](std::size_t) { return 4 * 4 * 4 * 4 * 4; }));
  });
}

TEST_P(Async, LeavingWaitsForPendingCallsAndTheirRequestsOutliveIt) {
  run(GetParam(), [](Self& self) {
    Words tensor(alternating(self.rank), 4 << 20);
    tensor.fill(input_of(self.rank));
    huddle_request* request = start_sum(self, tensor);
    EXPECT_OK(huddle_leave(std::exchange(self.group, nullptr)));
    EXPECT_TRUE(tensor.holds(sum_of(self.size)));
    finish(request);
  });
}

TEST_P(Async, TwoGroupsUsedInOppositeOrdersDoNotBlockEachOther) {
  run(GetParam(), [](Self& self) {
    Self other = join_named(self, "other");
    Words mine(Memory::kPrivate, 6 << 20);
    mine.fill(input_of(self.rank, self.rank % 2));
    huddle_request* request = start_sum(self.rank % 2 == 0 ? self : other, mine);
    expect_working_sum(self.rank % 2 == 0 ? other : self, 6 << 20, Memory::kPrivate,
                       1 - self.rank % 2);
    finish(request);
    EXPECT_TRUE(mine.holds(sum_of(self.size, self.rank % 2)));
    EXPECT_OK(huddle_leave(other.group));
  });
}

TEST_P(Async, ThreadsMayWaitForCallsOfOneGroupAtOnce) {
  run(GetParam(), [](Self& self) {
    std::vector<std::jthread> waiters;
    for (std::uint32_t i = 0; i < 24; ++i) {
      auto tensor = std::make_shared<Words>(alternating(static_cast<int>(i / 2)), 40'000 * i);
      tensor->fill(input_of(self.rank, i));
      waiters.emplace_back([=, request = start_sum(self, *tensor)] {
        finish(request);
        EXPECT_TRUE(tensor->holds(sum_of(self.size, i)));
      });
    }
  });
}

TEST_P(Async, ThreadsMayEachHaveAGroup) {
  run(GetParam(), [](Self& self) {
    std::vector<std::jthread> threads;
    for (const char* name : {"a", "b", "c"}) {
      threads.emplace_back([&self, name] {
        const Self own = join_named(self, name);
        for (std::uint32_t i = 0; i < 40; ++i) {
          expect_working_sum(own, i * i * 200, alternating(static_cast<int>(i)), i + *name);
        }
        EXPECT_OK(huddle_leave(own.group));
      });
    }
  });
}

TEST(FreedRequest, WhoseErrorNobodyAskedForFailsTheGroup) {
  for (const Placement& placement : {Placement{0, 0}, Placement{0, 1}}) {
    run(placement, [](Self& self) {
      const Words tensor(Memory::kShared, 10);
      huddle_request* request = nullptr;
      EXPECT_OK(huddle_check(self.group));
      if (self.rank == 0) {
        ASSERT_OK(sum_in_place(self.group, tensor, nullptr, &request));
        huddle_request_free(request);
      } else {
        EXPECT_EQ(huddle_allreduce(self.group, {}, {}, 10, HUDDLE_UINT32, HUDDLE_SUM, {}, {}),
                  HUDDLE_ERROR_ARGUMENT);
      }
      const std::string words = "rank 0 .* freed the request of a call that failed";
      // Rank 0 aborts only once it sees the failure, so rank 1 may still complete one more call.
      if (self.rank == 1) huddle_barrier(self.group, nullptr, nullptr);
      expect_failure(huddle_barrier(self.group, nullptr, nullptr), HUDDLE_ERROR_ABORTED, 0, words);
      EXPECT_TRUE(eventually([&] { return huddle_check(self.group) != HUDDLE_OK; }));
      expect_failure(huddle_check(self.group), HUDDLE_ERROR_ABORTED, 0, words);
    });
  }
}

}  // namespace
}  // namespace huddle::harness
