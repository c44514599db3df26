#include <bit>
#include <cmath>
#include <cstring>
#include <random>

#include "tests/harness/tensor.h"

namespace huddle::harness {
namespace {

constexpr huddle_algorithm kAlgorithms[] = {
    HUDDLE_ALGORITHM_AUTO, HUDDLE_ALGORITHM_RING_CHUNKED,     HUDDLE_ALGORITHM_RECURSIVE_DOUBLING,
    HUDDLE_ALGORITHM_RING, HUDDLE_ALGORITHM_HALVING_DOUBLING, HUDDLE_ALGORITHM_BCUBE};

huddle_call_options using_algorithm(huddle_algorithm algorithm) {
  huddle_call_options options = HUDDLE_CALL_OPTIONS_INIT;
  options.algorithm = algorithm;
  options.base = 3;
  return options;
}

/// Runs a checked sum. The memory of each buffer, and whether the call is in place, vary with the
/// rank and the salt.
void expect_mixed_sum(const Self& self, std::size_t count, huddle_algorithm algorithm,
                      std::uint32_t salt) {
  SCOPED_TRACE(concat(count, " elements, algorithm ", algorithm, ", salt ", salt));
  const int variety = self.rank + static_cast<int>(salt);
  const bool in_place = variety % 3 == 0;
  Tensor<std::uint32_t> in(alternating(variety), count);
  Tensor<std::uint32_t> separate(alternating(variety / 2), in_place ? 0 : count, 7);
  const Tensor<std::uint32_t>& out = in_place ? in : separate;
  in.fill(input_of(self.rank, salt));

  const huddle_call_options options = using_algorithm(algorithm);
  ASSERT_OK(huddle_allreduce(self.group, in.data(), out.data(), count, HUDDLE_UINT32, HUDDLE_SUM,
                             &options, nullptr));
  EXPECT_TRUE(out.holds(sum_of(self.size, salt)));
  EXPECT_TRUE(in_place || in.holds(input_of(self.rank, salt)));
}

std::vector<Placement> all_spreads() {
  std::vector<Placement> spreads;
  for (int ranks = 1; ranks <= 8; ++ranks) {
    for (int nodes = 1; nodes <= std::min(ranks, 5); ++nodes) {
      spreads.push_back(ranks % 2 == 0 ? in_blocks(ranks, nodes) : interleaved(ranks, nodes));
    }
  }
  spreads.insert(spreads.end(), {{0, 1, 1, 1, 1, 1, 1, 1},
                                 {0, 0, 0, 0, 1, 2, 3, 4},
                                 {0, 1, 2, 3, 4, 4, 4, 4},
                                 {0, 1, 1, 2, 2, 2, 1, 0}});
  return spreads;
}

using Spread = testing::TestWithParam<Placement>;
INSTANTIATE_TEST_SUITE_P(Nodes, Spread, testing::ValuesIn(all_spreads()), placement_name);

TEST_P(Spread, SumsAreRightAtEverySizeOnMixedBuffers) {
  run(GetParam(), [](Self& self) {
    std::uint32_t salt = 0;
    for (const huddle_algorithm algorithm : kAlgorithms) {
      for (const std::size_t count : {0, 1, 2, 3, 7, 1000, 65'535, 65'536, 65'537, 700'001}) {
        expect_mixed_sum(self, count, algorithm, salt++);
      }
    }
  });
}

using Allreduce = testing::TestWithParam<Placement>;
INSTANTIATE_TEST_SUITE_P(Nodes, Allreduce, kTypicalPlacements, placement_name);

TEST_P(Allreduce, SumsOf256MiBAreRight) {
  if (kSanitized) GTEST_SKIP() << "under a sanitizer this takes minutes and 10 GiB";
  run(GetParam(), [](Self& self) { expect_mixed_sum(self, 64 << 20, HUDDLE_ALGORITHM_AUTO, 0); });
}

TEST_P(Allreduce, EveryAlgorithmIsRightBeyondItsInitialCredit) {
  run(GetParam(), [](Self& self) {
    for (const huddle_algorithm algorithm : kAlgorithms) {
      expect_mixed_sum(self, 5'000'011, algorithm, 1);
    }
  });
}

TEST_P(Allreduce, RoundedSumsHaveTheSameBitsOnEveryRankAndInEveryKindOfMemory) {
  run(GetParam(), [](Self& self) {
    constexpr std::size_t kCount = 600'001;
    const auto random_of = [](int rank) {
      return [bits = std::make_shared<std::minstd_rand>(rank + 1)](std::size_t) {
        return std::uniform_real_distribution<float>(-1, 1)(*bits);
      };
    };
    std::vector<double> exact(kCount);
    for (int rank = 0; rank < self.size; ++rank) {
      const auto next = random_of(rank);
      for (double& sum : exact) sum += next(0);
    }

    for (const huddle_algorithm algorithm : kAlgorithms) {
      const huddle_call_options options = using_algorithm(algorithm);
      Tensor<float> first(alternating(self.rank), kCount);
      Tensor<float> second(Memory::kShared, kCount);
      for (Tensor<float>* tensor : {&first, &second}) {
        tensor->fill(random_of(self.rank));
        ASSERT_OK(huddle_allreduce(self.group, tensor->data(), tensor->data(), kCount,
                                   HUDDLE_FLOAT32, HUDDLE_SUM, &options, nullptr));
      }
      EXPECT_TRUE(second.holds([&](std::size_t i) { return first[i]; }));
      for (std::size_t i = 0; i < kCount; ++i) ASSERT_NEAR(first[i], exact[i], 1e-5);
      // All ranks have the same bits if, and only if, the AND of their results equals each rank's
      // own.
      ASSERT_OK(huddle_allreduce(self.group, first.data(), second.data(), kCount, HUDDLE_UINT32,
                                 HUDDLE_BAND, nullptr, nullptr));
      EXPECT_TRUE(second.holds([&](std::size_t i) { return first[i]; }));
    }
  });
}

/// Runs an op on inputs `value(rank, i)`, and compares with `combine` over the ranks.
template <class T>
void expect_reduction(const Self& self, huddle_dtype dtype, huddle_op op, const auto& value,
                      const auto& combine, const auto& finish) {
  for (const std::size_t count : {37, 300'007}) {
    Tensor<T> tensor(alternating(self.rank), count);
    tensor.fill([&](std::size_t i) { return value(self.rank, i); });
    huddle_call_options options = HUDDLE_CALL_OPTIONS_INIT;
    options.scale = self.rank + 1;
    ASSERT_OK(huddle_allreduce(self.group, tensor.data(), tensor.data(), count, dtype, op, &options,
                               nullptr));
    EXPECT_TRUE(tensor.holds([&](std::size_t i) {
      std::int64_t result = value(0, i);
      for (int rank = 1; rank < self.size; ++rank) result = combine(result, value(rank, i), rank);
      return finish(result);
    })) << "dtype "
        << dtype << ", op " << op;
  }
}

template <class T>
void expect_every_op(const Self& self, huddle_dtype dtype) {
  using Exact = std::int64_t;
  const auto value = [](int rank, std::size_t i) -> Exact {
    return static_cast<Exact>((i + 3) * (static_cast<std::size_t>(rank) + 1) % 7) -
           (std::is_signed_v<T> ? 3 : 0);
  };
  const auto check = [&](huddle_op op, Exact (*combine)(Exact, Exact, int)) {
    expect_reduction<T>(self, dtype, op, value, combine, [&](Exact result) {
      return op == HUDDLE_AVG ? static_cast<T>(static_cast<T>(result) / static_cast<T>(self.size))
                              : static_cast<T>(result);
    });
  };
  check(HUDDLE_SUM, [](Exact a, Exact b, int) { return a + b; });
  check(HUDDLE_AVG, [](Exact a, Exact b, int) { return a + b; });
  check(HUDDLE_PREMUL_SUM, [](Exact a, Exact b, int rank) { return a + b * (rank + 1); });
  check(HUDDLE_PRODUCT, [](Exact a, Exact b, int) { return a * b; });
  check(HUDDLE_MIN, [](Exact a, Exact b, int) { return std::min(a, b); });
  check(HUDDLE_MAX, [](Exact a, Exact b, int) { return std::max(a, b); });
  if (std::is_floating_point_v<T>) return;
  check(HUDDLE_BAND, [](Exact a, Exact b, int) { return a & b; });
  check(HUDDLE_BOR, [](Exact a, Exact b, int) { return a | b; });
  check(HUDDLE_BXOR, [](Exact a, Exact b, int) { return a ^ b; });
}

TEST_P(Allreduce, EveryOpWorksOnEveryNativeType) {
  run(GetParam(), [](Self& self) {
    expect_every_op<float>(self, HUDDLE_FLOAT32);
    expect_every_op<double>(self, HUDDLE_FLOAT64);
    expect_every_op<std::int8_t>(self, HUDDLE_INT8);
    expect_every_op<std::int16_t>(self, HUDDLE_INT16);
    expect_every_op<std::int32_t>(self, HUDDLE_INT32);
    expect_every_op<std::int64_t>(self, HUDDLE_INT64);
    expect_every_op<std::uint8_t>(self, HUDDLE_UINT8);
    expect_every_op<std::uint16_t>(self, HUDDLE_UINT16);
    expect_every_op<std::uint32_t>(self, HUDDLE_UINT32);
    expect_every_op<std::uint64_t>(self, HUDDLE_UINT64);
  });
}

template <class T>
T reduce_one(const Self& self, T value, huddle_dtype dtype, huddle_op op) {
  EXPECT_OK(huddle_allreduce(self.group, &value, &value, 1, dtype, op, nullptr, nullptr));
  return value;
}

TEST_P(Allreduce, EdgeValuesComeOutAsOneProcessWouldComputeThem) {
  run(GetParam(), [](Self& self) {
    using Half = std::uint16_t;
    constexpr Half kLargest = 0x7bff;
    EXPECT_EQ(reduce_one<Half>(self, 1, HUDDLE_FLOAT16, HUDDLE_SUM), self.size) << "subnormals";
    EXPECT_EQ(reduce_one(self, kLargest, HUDDLE_FLOAT16, HUDDLE_SUM), 0x7c00) << "infinity";
    EXPECT_EQ(reduce_one(self, kLargest, HUDDLE_FLOAT16, HUDDLE_AVG), kLargest);
    EXPECT_EQ(reduce_one(self, INT64_MAX, HUDDLE_INT64, HUDDLE_AVG), INT64_MAX);
    EXPECT_EQ(reduce_one<std::int8_t>(self, -128, HUDDLE_INT8, HUDDLE_AVG), -128);
    EXPECT_EQ(reduce_one<std::uint8_t>(self, 64, HUDDLE_BOOL, HUDDLE_SUM), 1);
    EXPECT_EQ(reduce_one<std::uint8_t>(self, self.rank != 2, HUDDLE_BOOL, HUDDLE_PRODUCT), 0);
    for (int odd_one = 0; odd_one < self.size; ++odd_one) {
      for (const huddle_op op : {HUDDLE_MIN, HUDDLE_MAX}) {
        const float value = self.rank == odd_one ? NAN : 1.0F;
        EXPECT_TRUE(std::isnan(reduce_one(self, value, HUDDLE_FLOAT32, op)));
      }
    }
  });
}

TEST(OneNode, Bfloat16IsRoundedOnce) {
  run(in_blocks(8, 1), [](Self& self) {
    const auto bits = [](float value) {
      return static_cast<std::uint16_t>(std::bit_cast<std::uint32_t>(value) >> 16);
    };
    EXPECT_EQ(reduce_one(self, bits(self.rank == 0 ? 256 : 1), HUDDLE_BFLOAT16, HUDDLE_SUM),
              bits(264));
  });
}

TEST(Float16, PartialsOverflowOnlyIfTheGroupAsksForNarrowOnes) {
  constexpr std::uint16_t k40000 = 0x78e2;
  constexpr std::uint16_t kNegative = 0x8000;
  constexpr std::uint16_t kNan = 0x7e00;
  for (const Placement& placement : {in_blocks(4, 1), in_blocks(4, 2), in_blocks(4, 4)}) {
    run(placement, [&](Self& self) {
      const auto expect_sum = [&](huddle_group* group, huddle_algorithm algorithm, int wanted) {
        const Tensor<std::uint16_t> tensor(alternating(self.rank), 300'001,
                                           self.rank < 2 ? k40000 : k40000 | kNegative);
        const huddle_call_options options = using_algorithm(algorithm);
        ASSERT_OK(huddle_allreduce(group, tensor.data(), tensor.data(), tensor.size(),
                                   HUDDLE_FLOAT16, HUDDLE_SUM, &options, nullptr));
        EXPECT_TRUE(tensor.holds([&](std::size_t) { return wanted; })) << "algorithm " << algorithm;
      };
      for (const huddle_algorithm algorithm : kAlgorithms) expect_sum(self.group, algorithm, 0);
      setenv("HUDDLE_PARTIALS", "narrow", 1);
      const Self narrow = join_named(self, "narrow");
      expect_sum(narrow.group, HUDDLE_ALGORITHM_RECURSIVE_DOUBLING,
                 placement.back() == 0 ? 0 : kNan);
      EXPECT_OK(huddle_leave(narrow.group));
    });
  }
}

TEST(SeveralNodes, WidePartialsMakeBfloat16RoundOnceWithEveryAlgorithm) {
  const auto body = [](Self& self) {
    huddle_join_options join = HUDDLE_JOIN_OPTIONS_INIT;
    join.flags = HUDDLE_JOIN_WIDE_PARTIALS;
    ASSERT_OK(huddle_join(&join, &self.group));
    for (const huddle_algorithm algorithm : kAlgorithms) {
      // The inputs are 256 and four 1s. Their sum of 260 is exact in bfloat16, but a partial sum of
      // 257 would round back to 256.
      const Tensor<std::uint16_t> tensor(alternating(self.rank), 900'001,
                                         self.rank == 0 ? 0x4380 : 0x3f80);
      const huddle_call_options options = using_algorithm(algorithm);
      ASSERT_OK(huddle_allreduce(self.group, tensor.data(), tensor.data(), tensor.size(),
                                 HUDDLE_BFLOAT16, HUDDLE_SUM, &options, nullptr));
      EXPECT_TRUE(tensor.holds([](std::size_t) { return 0x4382; })) << "algorithm " << algorithm;
    }
  };
  run({0, 1, 2, 3, 4}, body, Job::Start::kUnjoined);
}

TEST(TwoNodes, MoreThanTwoToThe32ElementsAreRightAtEveryOffset) {
  if (kSanitized)
    GTEST_SKIP() << "under a sanitizer this takes more memory than most machines have";
  const std::string memory = read_file("/proc/meminfo");
  if (std::stol(memory.substr(memory.find("MemAvailable:") + 13)) < 12 << 20) {
    GTEST_SKIP() << "this needs 12 GiB of free memory";
  }
  run({0, 1}, [](Self& self) {
    constexpr std::size_t kWords = (std::size_t{1} << 29) + 1000;
    // The two ranks' words have no set bit in common, so adding their bytes gives the sum of the
    // words.
    const std::uint64_t mask = self.rank == 0 ? 0x5555555555555555 : 0xaaaaaaaaaaaaaaaa;
    const auto word = [](std::size_t i) { return i * 0x9e3779b97f4a7c15; };
    Tensor<std::uint64_t> tensor(alternating(self.rank), kWords);
    tensor.fill([&](std::size_t i) { return word(i) & mask; });
    ASSERT_OK(huddle_allreduce(self.group, tensor.data(), tensor.data(), kWords * 8, HUDDLE_UINT8,
                               HUDDLE_SUM, nullptr, nullptr));
    EXPECT_TRUE(tensor.holds(word));
  });
}

TEST_P(Allreduce, UnalignedBuffersWorkAndTheirNeighboursAreUntouched) {
  run(GetParam(), [](Self& self) {
    constexpr std::size_t kCount = 200'003;
    Tensor<std::uint32_t> values(Memory::kPrivate, kCount);
    values.fill(input_of(self.rank));
    const Tensor<char> raw(alternating(self.rank), kCount * 4 + 8, 'x');
    char* start = raw.data() + 1 + self.rank % 3;
    std::memcpy(start, values.data(), kCount * 4);
    ASSERT_OK(huddle_allreduce(self.group, start, start, kCount, HUDDLE_UINT32, HUDDLE_SUM, nullptr,
                               nullptr));
    std::memcpy(values.data(), start, kCount * 4);
    EXPECT_TRUE(values.holds(sum_of(self.size)));
    EXPECT_EQ(start[-1], 'x');
    EXPECT_EQ(start[kCount * 4], 'x');
  });
}

TEST_P(Allreduce, NoRankLeavesABarrierBeforeAllHaveReachedIt) {
  Milestone arrivals;
  run(GetParam(), [&](Self& self) {
    for (int round = 1; round <= 500; ++round) {
      arrivals.reach();
      ASSERT_OK(huddle_barrier(self.group, nullptr, nullptr));
      ASSERT_GE(arrivals.count(), round * self.size);
    }
  });
}

}  // namespace
}  // namespace huddle::harness
