#include <huddle/huddle.hpp>

#include <array>
#include <list>
#include <span>
#include <vector>

#include "tests/harness/job.h"

namespace {
struct OwnHalf {
  std::uint16_t bits;
};
}  // namespace

template <>
inline constexpr huddle_dtype huddle::dtype_of<OwnHalf> = HUDDLE_FLOAT16;

namespace huddle {
namespace {

using namespace std::chrono_literals;
using harness::Milestone;
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;

template <class... Ranges>
constexpr bool kReduces = requires(Group group) {
  group.allreduce(std::declval<Ranges>()...);
};
template <class... Ranges>
constexpr bool kReducesAsync = requires(Group group) {
  group.allreduce_async(std::declval<Ranges>()...);
};

static_assert(kReduces<const std::vector<int>&, std::span<int>> && kReduces<Buffer<bool>&>);
static_assert(!kReduces<const std::vector<int>&> && !kReduces<const Buffer<int>&>, "read-only");
static_assert(!kReduces<std::vector<int>&, std::vector<float>&>, "two dtypes");
static_assert(!kReduces<std::list<int>&> && !kReduces<std::vector<bool>&>, "not contiguous");
static_assert(!kReduces<std::string&> && !kReduces<std::vector<long double>&>, "no dtype");
static_assert(kReducesAsync<std::span<int>> && kReducesAsync<std::vector<int>&>);
static_assert(!kReducesAsync<std::vector<int>> && !kReducesAsync<std::vector<int>, std::span<int>>,
              "a temporary would dangle");

/// Runs `body` on one rank on each of two nodes.
void on_two_ranks(const std::function<void(Group&)>& body) {
  harness::run(
      {0, 1},
      [&](harness::Self&) {
        Group group = Group::join();
        body(group);
      },
      harness::Job::Start::kUnjoined);
}

void expect_error(const std::function<void()>& action, huddle_status status, int culprit,
                  const std::string& words) {
  try {
    action();
    ADD_FAILURE() << "nothing was thrown";
  } catch (const Error& error) {
    EXPECT_EQ(error.status(), status) << error.what();
    EXPECT_EQ(error.culprit(), culprit) << error.what();
    EXPECT_THAT(error.what(), HasSubstr(words));
  }
}

void expect_usable(Group& group) {
  std::array ones{1, 1, 1};
  group.allreduce(ones);
  EXPECT_THAT(ones, Each(group.size()));
}

/// The maximum of -1 and 1 tells signed from unsigned, and the second element tells the width.
template <class T>
void expect_maximum(Group& group) {
  std::array<T, 2> values{static_cast<T>(group.rank() == 0 ? -1 : 1), static_cast<T>(group.rank())};
  group.allreduce(values, HUDDLE_MAX);
  EXPECT_THAT(values, ElementsAre(std::max(static_cast<T>(-1), T{1}), T{1}));
}

template <class... Types>
void expect_maxima(Group& group) {
  (expect_maximum<Types>(group), ...);
}

TEST(Wrapper, DeducesTheDtypeOfEveryBuiltInNumber) {
  on_two_ranks(
      expect_maxima<float, double, bool, signed char, short, int, long, long long, unsigned char,
                    unsigned short, unsigned, unsigned long, unsigned long long, std::byte>);
}

TEST(Wrapper, Sums16BitFloatsAsFloats) {
  on_two_ranks([](Group& group) {
    // 1 + 1.
    std::array half{Float16{0x3c00}};
    std::array brain{BFloat16{0x3f80}};
    std::array own{OwnHalf{0x3c00}};
    group.allreduce(half);
    group.allreduce(brain);
    group.allreduce(own);
    EXPECT_THAT((std::array{half[0].bits, brain[0].bits, own[0].bits}), Each(0x4000));
  });
}

TEST(Wrapper, ReducesFromOneKindOfRangeIntoPartOfAnother) {
  on_two_ranks([](Group& group) {
    const std::vector<int> in{1, 10 * group.rank()};
    Buffer<int> out(4);
    std::ranges::fill(out, -1);
    group.allreduce(in, std::span(out).subspan(1, 2));
    EXPECT_THAT(std::span(out), ElementsAre(-1, 2, 10, -1));
  });
}

TEST(Wrapper, PassesCallOptionsOn) {
  Milestone timed_out;
  on_two_ranks([&](Group& group) {
    std::array value{1.0};
    group.allreduce(value, HUDDLE_PREMUL_SUM, {.scale = group.rank() + 0.25});
    EXPECT_EQ(value[0], 1.5);
    expect_error([&] { group.allreduce(value, HUDDLE_SUM, {.algorithm = huddle_algorithm{99}}); },
                 HUDDLE_ERROR_ARGUMENT, group.rank(), "algorithm 99");
    if (group.rank() == 1) return timed_out.await();
    expect_error([&] { group.barrier({.timeout = 50ms}); }, HUDDLE_ERROR_TIMEOUT, 1, "timed out");
    timed_out.reach();
  });
}

TEST(Wrapper, PassesJoinOptionsOn) {
  const harness::TempDir store;
  harness::run(
      {0, 0},
      [&](harness::Self& self) {
        const std::string url = "file://" + store.path();
        Group group =
            Group::join({.rank = 1 - self.rank, .size = 2, .name = "turned", .store_url = url});
        EXPECT_EQ(group.rank(), 1 - self.rank);
        EXPECT_EQ(group.size(), 2);
        if (self.rank != 0) return;
        expect_error([&] { (void)Group::join({.size = 2, .name = "alone", .timeout = 50ms}); },
                     HUDDLE_ERROR_TIMEOUT, 1, "\"alone\"");
      },
      harness::Job::Start::kUnjoined);
}

TEST(Wrapper, RangesOfUnequalLengthFailEveryRankAndLeaveTheGroupUsable) {
  on_two_ranks([](Group& group) {
    const std::vector<int> in(3);
    std::vector<int> out(group.rank() == 1 ? 2 : 3);
    expect_error([&] { group.allreduce(in, out); }, HUDDLE_ERROR_ARGUMENT, 1,
                 group.rank() == 1 ? "an input of 3 elements and an output of 2" : "rank 1");
    expect_usable(group);
  });
}

TEST(Wrapper, AGroupThatGoesOutOfScopeIsLeft) {
  Milestone noticed;
  on_two_ranks([&](Group& group) {
    if (group.rank() == 0) {
      expect_error([&] { group.barrier(); }, HUDDLE_ERROR_RANK_LOST, 1, "left");
      return noticed.reach();
    }
    { const Group owner = std::move(group); }
    noticed.await();
  });
}

TEST(Wrapper, CallsThrowOnceTheGroupIsLeftButRequestsStayValid) {
  on_two_ranks([](Group& group) {
    const Request request = group.barrier_async();
    group.leave();
    EXPECT_TRUE(request.test());
    EXPECT_EQ(group.rank(), -1);
    expect_error([&] { group.barrier(); }, HUDDLE_ERROR_ARGUMENT, -1, "group");
  });
}

TEST(Request, IsPendingUntilThePeerCalls) {
  Milestone looked;
  on_two_ranks([&](Group& group) {
    std::vector<int> values(5, 1);
    if (group.rank() == 1) looked.await();
    const Request request = group.allreduce_async(values);
    if (group.rank() == 0) {
      EXPECT_FALSE(request.test());
      EXPECT_FALSE(request.wait_for(1ms));
      EXPECT_FALSE(request.wait_for(-1ms));
      looked.reach();
    }
    EXPECT_TRUE(request.wait_for(harness::kPatience));
    EXPECT_THAT(values, Each(2));
  });
}

TEST(Request, ThrowsItsErrorEachTimeThatItIsAsked) {
  Milestone posted;
  on_two_ranks([&](Group& group) {
    if (group.rank() == 1) {
      posted.await();
      return group.abort();
    }
    const Request request = group.barrier_async();
    posted.reach();
    expect_error([&] { request.wait(); }, HUDDLE_ERROR_ABORTED, 1, "rank 1");
    expect_error([&] { (void)request.test(); }, HUDDLE_ERROR_ABORTED, 1, "rank 1");
    expect_error([&] { (void)request.wait_for(1ms); }, HUDDLE_ERROR_ABORTED, 1, "rank 1");
  });
}

TEST(Request, WaitsWhenItIsDestroyedOrAssignedTo) {
  on_two_ranks([](Group& group) {
    std::vector<int> values(1 << 20, 1);
    (void)group.allreduce_async(values);
    EXPECT_EQ(values.back(), 2);
    Request request = group.allreduce_async(values);
    request = Request();
    EXPECT_EQ(values.back(), 4);
    EXPECT_TRUE(request.test());
  });
}

TEST(Request, DoesNotWaitOnceDetached) {
  Milestone detached;
  on_two_ranks([&](Group& group) {
    Buffer<int> values(1000);
    std::ranges::fill(values, 1);
    if (group.rank() == 0) {
      group.allreduce_async(values).detach();
      values = {};
      detached.reach();
    } else {
      detached.await();
      group.allreduce(values);
      EXPECT_THAT(std::span(values), Each(2));
    }
    expect_usable(group);
  });
}

/// Throws past a pending call.
void unwind(Group& group) {
  std::vector<int> values(1000);
  [[maybe_unused]] const Request request = group.allreduce_async(values);
  throw std::logic_error("the caller's own");
}

TEST(Request, LetsAnExceptionThroughByAbortingACallThatNoPeerMakes) {
  Milestone caught;
  on_two_ranks([&](Group& group) {
    if (group.rank() == 0) {
      EXPECT_THROW(unwind(group), std::logic_error);
      caught.reach();
    }
    caught.await();
    expect_error([&] { group.barrier(); }, HUDDLE_ERROR_ABORTED, 0, "rank 0");
  });
}

TEST(Request, SparesTheGroupIfItsCallEndsDuringAnException) {
  on_two_ranks([](Group& group) {
    expect_usable(group);
    EXPECT_THROW(unwind(group), std::logic_error);
    expect_usable(group);
  });
}

TEST(Buffer, MovesItsMemoryAndFreesItOnce) {
  void* memory = nullptr;
  {
    Buffer<double> first(3);
    memory = first.data();
    Buffer<double> second(1);
    second = std::move(first);
    EXPECT_EQ(second.data(), memory);
    EXPECT_EQ(second.size(), 3);
  }
  EXPECT_EQ(huddle_free(memory), HUDDLE_ERROR_ARGUMENT);
  EXPECT_TRUE(Buffer<double>(0).empty());
}

TEST(Buffer, RefusesACountWhoseBytesWouldWrap) {
  expect_error([] { const Buffer<double> buffer((std::size_t{1} << 61) + 1); }, HUDDLE_ERROR_QUOTA,
               -1, "does not fit");
}

}  // namespace
}  // namespace huddle
