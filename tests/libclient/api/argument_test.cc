#include <cstring>

#include "tests/harness/tensor.h"

namespace huddle::harness {
namespace {

struct Arguments {
  const void* in;
  void* out;
  std::size_t count;
  huddle_dtype dtype = HUDDLE_UINT32;
  huddle_op op = HUDDLE_SUM;
  huddle_call_options options = HUDDLE_CALL_OPTIONS_INIT;

  huddle_status call(huddle_group* group, huddle_request** request = nullptr) const {
    return huddle_allreduce(group, in, out, count, dtype, op, &options, request);
  }
};

struct Mistake {
  void (*make)(Arguments&);
  const char* words;
};

const Mistake kMistakes[] = {
    {[](Arguments& it) { it.in = nullptr; }, "NULL as an input"},
    {[](Arguments& it) { it.out = nullptr; }, "NULL as an output"},
    {[](Arguments& it) { it.dtype = huddle_dtype{99}; }, "the unknown dtype 99"},
    {[](Arguments& it) { it.op = huddle_op{-1}; }, "the unknown op -1"},
    {[](Arguments& it) { it.options.algorithm = huddle_algorithm{77}; },
     "the unknown algorithm 77"},
    {[](Arguments& it) { it.options.algorithm = HUDDLE_ALGORITHM_TREE; },
     "the algorithm tree, but allreduce takes auto, ring, .* or bcube"},
    {[](Arguments& it) {
       it.options.algorithm = HUDDLE_ALGORITHM_BCUBE;
       it.options.base = 1;
     },
     "the base 1, but bcube takes 2 to 1024"},
    {[](Arguments& it) { it.options.mistake = "a list of 3 tensors"; }, "a list of 3 tensors$"},
    {[](Arguments& it) { it.dtype = HUDDLE_FLOAT8_E5M2; },
     "op sum, which is not defined for float8_e5m2"},
    {[](Arguments& it) { it.options.struct_size = 0; }, "options whose struct_size is 0"},
    {[](Arguments& it) { it.count = SIZE_MAX / 2; },
     "a count of [0-9]+, which makes a buffer larger"},
    {[](Arguments& it) { ++it.count; }, "an input of [0-9]+ bytes where its allocation has"},
    {[](Arguments& it) {
       it.dtype = HUDDLE_FLOAT32;
       it.op = HUDDLE_BXOR;
     },
     "op bxor, which is not defined for float32"},
    {[](Arguments& it) {
       it.op = HUDDLE_PREMUL_SUM;
       it.options.scale = 0.5;
     },
     "the scale 0.5, but uint32 needs a whole number"},
    {[](Arguments& it) {
       it.out = static_cast<char*>(it.out) + 4;
       --it.count;
     },
     "an input and an output that overlap"},
};

using BadArgument = testing::TestWithParam<Placement>;
INSTANTIATE_TEST_SUITE_P(Nodes, BadArgument, kTypicalPlacements, placement_name);

TEST_P(BadArgument, FailsOnEveryRankAndHarmsNeitherBuffersNorGroup) {
  run(GetParam(), [](Self& self) {
    constexpr int kCulprit = 2;
    for (const std::size_t count : {10, 2'000'000}) {
      Tensor<std::uint32_t> tensor(alternating(self.rank), count);
      tensor.fill(input_of(self.rank));
      for (const Mistake& mistake : kMistakes) {
        Arguments arguments{tensor.data(), tensor.data(), count};
        if (self.rank == kCulprit) mistake.make(arguments);
        expect_failure(
            arguments.call(self.group), HUDDLE_ERROR_ARGUMENT, kCulprit,
            concat("^allreduce #[0-9]+ in group \"world\" failed: rank 2 passed ", mistake.words));
      }
      EXPECT_TRUE(tensor.holds(input_of(self.rank)));
      expect_working_sum(self, count, alternating(self.rank));
    }
  });
}

TEST_P(BadArgument, IsReportedToItsRankBeforeTheOthersCall) {
  Milestone reported;
  run(GetParam(), [&](Self& self) {
    std::uint32_t value = 0;
    if (self.rank == 1) {
      auto* request = reinterpret_cast<huddle_request*>(&value);
      expect_failure(Arguments{nullptr, &value, 1}.call(self.group, &request),
                     HUDDLE_ERROR_ARGUMENT, 1, "NULL");
      EXPECT_EQ(request, nullptr);
      reported.reach();
    } else {
      reported.await();
      expect_failure(Arguments{&value, &value, 1}.call(self.group), HUDDLE_ERROR_ARGUMENT, 1,
                     "rank 1 passed NULL");
    }
    expect_working_sum(self);
  });
}

TEST_P(BadArgument, IsStillToldToRanksThatCallAfterItsRankHasLeft) {
  Milestone left;
  run(GetParam(), [&](Self& self) {
    std::uint32_t value = 0;
    if (self.rank == 1) {
      EXPECT_EQ((Arguments{nullptr, &value, 1}.call(self.group)), HUDDLE_ERROR_ARGUMENT);
      EXPECT_OK(huddle_leave(std::exchange(self.group, nullptr)));
      left.reach();
      return;
    }
    left.await();
    EXPECT_NE((Arguments{&value, &value, 1}.call(self.group)), HUDDLE_OK);
    EXPECT_THAT(huddle_last_error(), testing::HasSubstr("rank 1 passed NULL"));
  });
}

TEST(Handles, NullOnesAreErrors) {
  int done = 0;
  for (const huddle_status status :
       {huddle_join(nullptr, nullptr), huddle_leave(nullptr), huddle_abort(nullptr),
        huddle_barrier(nullptr, nullptr, nullptr), huddle_alloc(1, nullptr),
        huddle_test(nullptr, &done), huddle_wait(nullptr, 0)}) {
    EXPECT_EQ(status, HUDDLE_ERROR_ARGUMENT);
  }
  EXPECT_STREQ(huddle_last_error(), "huddle_wait was passed NULL as its request");
  EXPECT_EQ(huddle_rank(nullptr), -1);
  EXPECT_EQ(huddle_size(nullptr), -1);
  EXPECT_OK(huddle_free(nullptr));
  huddle_request_free(nullptr);
}

TEST(Options, OfAnEarlierOrLaterReleaseWorkUnlessTheyAskForMore) {
  run({0}, [](Self& self) {
    struct {
      huddle_call_options known = HUDDLE_CALL_OPTIONS_INIT;
      std::int64_t later = 0;
    } options;
    options.known.struct_size = sizeof options;
    EXPECT_OK(huddle_barrier(self.group, &options.known, nullptr));
    options.later = 1;
    expect_failure(huddle_barrier(self.group, &options.known, nullptr), HUDDLE_ERROR_VERSION, 0,
                   "too old to understand");

    float value = 3;
    options.known.struct_size = offsetof(huddle_call_options, scale);
    options.known.scale = 100;
    EXPECT_OK(huddle_allreduce(self.group, &value, &value, 1, HUDDLE_FLOAT32, HUDDLE_PREMUL_SUM,
                               &options.known, nullptr));
    EXPECT_EQ(value, 3);
  });
}

}  // namespace
}  // namespace huddle::harness
