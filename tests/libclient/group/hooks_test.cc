// huddle_enqueue, used as a language binding would use it.
#include <atomic>
#include <deque>
#include <thread>

#include "tests/harness/tensor.h"

namespace huddle::harness {
namespace {

/// Sums some words over all ranks in place, by way of a copy that exists only between its hooks.
class CopiedSum {
 public:
  /// How many copies exist in this process, and the most that have existed at once.
  static inline std::atomic<int> copies = 0;
  static inline std::atomic<int> most_copies = 0;

  CopiedSum(const Self& self, std::span<std::uint32_t> words) : group_(self.group), words_(words) {}
  CopiedSum(const CopiedSum&) = delete;
  ~CopiedSum() { huddle_request_free(request); }

  huddle_status enqueue() {
    // In two parts, the later one first.
    const std::size_t half = words_.size() / 2;
    const huddle_range ranges[] = {{words_.data() + half, words_.subspan(half).size_bytes(), 1},
                                   {words_.data(), words_.first(half).size_bytes(), 1}};
    const huddle_hooks hooks{sizeof(huddle_hooks), this, start, finish, ranges, 2};
    return huddle_enqueue(group_, &hooks, &request);
  }

  huddle_op op = HUDDLE_SUM;
  huddle_request* request = nullptr;
  std::atomic<int> starts = 0;
  std::atomic<int> finishes = 0;
  huddle_status status = HUDDLE_PENDING;
  std::string message;

 private:
  static void start(void* context, huddle_request** slot) {
    auto& sum = *static_cast<CopiedSum*>(context);
    most_copies = std::max(most_copies.load(), ++copies);
    const Words& copy = sum.copy_.emplace(Memory::kShared, sum.words_.size());
    std::ranges::copy(sum.words_, copy.begin());
    EXPECT_OK(huddle_allreduce(sum.group_, copy.data(), copy.data(), copy.size(), HUDDLE_UINT32,
                               sum.op, nullptr, slot));
    ++sum.starts;
  }

  static void finish(void* context, huddle_status status, int /*culprit*/, const char* message) {
    auto& sum = *static_cast<CopiedSum*>(context);
    if (status == HUDDLE_OK) std::ranges::copy(sum.copy_.value(), sum.words_.begin());
    sum.copy_.reset();
    --copies;
    sum.status = status;
    sum.message = message;
    ++sum.finishes;
  }

  huddle_group* group_;
  std::span<std::uint32_t> words_;
  std::optional<Words> copy_;
};

using Enqueue = testing::TestWithParam<Placement>;
INSTANTIATE_TEST_SUITE_P(Nodes, Enqueue, testing::Values(Placement{0, 0}, Placement{0, 1}),
                         placement_name);

TEST_P(Enqueue, CallsWithAndWithoutHooksOnTheSameMemoryTakeEffectInOrder) {
  run(GetParam(), [](Self& self) {
    for (const std::size_t count : {std::size_t{3}, kTooManyForLane}) {
      Words tensor(alternating(self.rank), count, 1);
      std::deque<CopiedSum> sums;
      for (int i = 0; i < 20; ++i) {
        // The ranks use hooks for different calls, and sometimes for two in a row.
        if ((i + self.rank) % 3 != 0) {
          ASSERT_OK(sums.emplace_back(self, std::span(tensor)).enqueue());
          continue;
        }
        huddle_request* request = nullptr;
        ASSERT_OK(sum_in_place(self.group, tensor, nullptr, &request));
        huddle_request_free(request);
      }
      ASSERT_OK(huddle_barrier(self.group, nullptr, nullptr));
      EXPECT_TRUE(tensor.holds([](std::size_t) { return 1 << 20; }));
      for (const CopiedSum& sum : sums) EXPECT_TRUE(sum.starts == 1 && sum.finishes == 1);
    }
  });
}

TEST_P(Enqueue, NoMoreThan64CallsAreStartedAndTheRestGoOnThoughNobodyWaits) {
  Milestone issued;
  run(GetParam(), [&](Self& self) {
    if (self.rank == 1) issued.await();
    Words tensor(Memory::kPrivate, 400, 1);
    std::deque<CopiedSum> sums;
    for (std::size_t i = 0; i < tensor.size(); i += 2) {
      ASSERT_OK(sums.emplace_back(self, std::span(tensor).subspan(i, 2)).enqueue());
    }
    if (self.rank == 0) {
      // Ranges that only touch do not conflict.
      EXPECT_TRUE(eventually([] { return CopiedSum::copies == 64; }));
      expect_failure(huddle_wait(sums.back().request, 0), HUDDLE_PENDING, -1, "collective #200");
      issued.reach();
    }
    huddle_request_free(std::exchange(sums.back().request, nullptr));
    EXPECT_TRUE(eventually([&] { return sums.back().finishes != 0; }));
    EXPECT_LE(CopiedSum::most_copies, 64);
    EXPECT_TRUE(tensor.holds([](std::size_t) { return 2; }));
  });
}

TEST_P(Enqueue, ABadArgumentOfACallThatWasHeldBackReachesTheHookAndSparesTheGroup) {
  Milestone issued;
  run(GetParam(), [&](Self& self) {
    if (self.rank == 1) issued.await();
    Words tensor(Memory::kPrivate, 10, 1);
    CopiedSum first(self, tensor);
    CopiedSum second(self, tensor);
    if (self.rank == 0) second.op = static_cast<huddle_op>(99);
    ASSERT_OK(first.enqueue());
    ASSERT_OK(second.enqueue());
    huddle_request_free(std::exchange(second.request, nullptr));
    issued.reach();
    expect_working_sum(self);
    EXPECT_EQ(first.status, HUDDLE_OK);
    EXPECT_EQ(second.status, HUDDLE_ERROR_ARGUMENT);
    EXPECT_THAT(second.message, testing::ContainsRegex("allreduce #2 .*rank 0 .*unknown op 99"));
    EXPECT_OK(huddle_check(self.group));
  });
}

TEST_P(Enqueue, ACallThatIsRefusedAtOnceRunsNoHookAfterwards) {
  Milestone refused;
  run(GetParam(), [&](Self& self) {
    const huddle_hooks idle{.struct_size = sizeof(huddle_hooks),
                            .start = [](void*, huddle_request**) {},
                            .finish = [](void*, huddle_status, int,
                                         const char*) { ADD_FAILURE() << "finish has run"; }};
    huddle_request* request = nullptr;
    if (self.rank == 1) refused.await();
    expect_failure(self.rank == 0 ? huddle_enqueue(self.group, &idle, &request)
                                  : huddle_barrier(self.group, nullptr, nullptr),
                   HUDDLE_ERROR_ARGUMENT, 0, "a start hook that made no collective call");
    EXPECT_EQ(request, nullptr);
    refused.reach();

    huddle_hooks incomplete = idle;
    incomplete.finish = nullptr;
    expect_failure(huddle_enqueue(self.group, &incomplete, &request), HUDDLE_ERROR_ARGUMENT, -1,
                   "NULL as a hook");
    expect_failure(huddle_enqueue(self.group, nullptr, &request), HUDDLE_ERROR_ARGUMENT, -1,
                   "NULL as its hooks");
    expect_working_sum(self);
  });
}

TEST_P(Enqueue, ASlotTakesOneCallAndTheEnqueueMayBlock) {
  run(GetParam(), [](Self& self) {
    const huddle_hooks hooks{
        .struct_size = sizeof(huddle_hooks),
        .context = self.group,
        .start =
            [](void* context, huddle_request** slot) {
              auto* group = static_cast<huddle_group*>(context);
              EXPECT_OK(huddle_barrier(group, nullptr, slot));
              expect_failure(huddle_barrier(group, nullptr, slot), HUDDLE_ERROR_ARGUMENT, -1,
                             "holds a call already");
            },
        .finish = [](void*, huddle_status status, int, const char*) { EXPECT_OK(status); }};
    EXPECT_OK(huddle_enqueue(self.group, &hooks, nullptr));
    expect_working_sum(self);
  });
}

TEST_P(Enqueue, ABlockingEnqueueOutlastsAStartHookThatRunsOnAnotherThread) {
  Milestone issued;
  run(GetParam(), [&](Self& self) {
    if (self.rank == 1) {
      issued.await();
      EXPECT_OK(huddle_barrier(self.group, nullptr, nullptr));
      expect_failure(huddle_barrier(self.group, nullptr, nullptr), HUDDLE_ERROR_ARGUMENT, 0,
                     "unknown dtype 99");
      return expect_working_sum(self);
    }
    struct Context {
      huddle_group* group;
      std::atomic<bool> is_finishing = false;
      std::atomic<bool> has_returned = false;
    } context{self.group};

    // The progress thread stays in this finish hook while the second call is issued. It then goes
    // straight on to that call's start hook.
    const huddle_hooks first{
        .struct_size = sizeof(huddle_hooks),
        .context = &context,
        .start =
            [](void* it, huddle_request** slot) {
              EXPECT_OK(huddle_barrier(static_cast<Context*>(it)->group, nullptr, slot));
            },
        .finish =
            [](void* it, huddle_status, int, const char*) {
              static_cast<Context*>(it)->is_finishing = true;
              std::this_thread::sleep_for(200ms);
            }};
    // Without a range, the start hook would run at once, on the thread that issues the call.
    const huddle_range range{&context, sizeof context, 1};
    const huddle_hooks second{
        .struct_size = sizeof(huddle_hooks),
        .context = &context,
        .start =
            [](void* it, huddle_request** slot) {
              auto& own = *static_cast<Context*>(it);
              int word = 0;
              EXPECT_OK(huddle_allreduce(own.group, &word, &word, 1, huddle_dtype{99}, HUDDLE_SUM,
                                         nullptr, slot));
              // The waiting thread wakes meanwhile, to check on the daemon.
              std::this_thread::sleep_for(1500ms);
              EXPECT_FALSE(own.has_returned);
            },
        .finish = [](void* it, huddle_status, int,
                     const char*) { EXPECT_FALSE(static_cast<Context*>(it)->has_returned); },
        .ranges = &range,
        .range_count = 1};

    huddle_request* request = nullptr;
    ASSERT_OK(huddle_enqueue(self.group, &first, &request));
    huddle_request_free(request);
    issued.reach();
    ASSERT_TRUE(eventually([&] { return context.is_finishing.load(); }));
    expect_failure(huddle_enqueue(self.group, &second, nullptr), HUDDLE_ERROR_ARGUMENT, 0,
                   "unknown dtype 99");
    context.has_returned = true;
    expect_working_sum(self);
  });
}

TEST_P(Enqueue, AnAbortRunsBothHooksOfEveryPendingCall) {
  Milestone aborted;
  run(GetParam(), [&](Self& self) {
    if (self.rank == 1) return aborted.await();
    Words tensor(Memory::kPrivate, 10, 1);
    std::deque<CopiedSum> sums;
    for (int i = 0; i < 100; ++i) ASSERT_OK(sums.emplace_back(self, std::span(tensor)).enqueue());
    EXPECT_EQ(sums[1].starts, 0);
    EXPECT_OK(huddle_abort(self.group));
    aborted.reach();
    for (const CopiedSum& sum : sums) {
      EXPECT_TRUE(sum.starts == 1 && sum.finishes == 1);
      EXPECT_EQ(sum.status, HUDDLE_ERROR_ABORTED);
    }
    EXPECT_THAT(sums.back().message, testing::HasSubstr("allreduce #100"));
  });
}

}  // namespace
}  // namespace huddle::harness
