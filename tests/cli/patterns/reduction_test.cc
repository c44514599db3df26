// `huddle bench` checks every result. These tests show that its check catches wrong ones.
#include "cli/patterns/reduction.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <bit>
#include <functional>
#include <numeric>
#include <string>
#include <vector>

#include "kernels/types.h"

namespace huddle::cli {
namespace {

using Bytes = std::vector<std::byte>;

constexpr std::size_t kCount = 2 * Pattern::kPeriod + 5;

std::vector<Reduction> every_reduction(int ranks) {
  std::vector<Reduction> reductions;
  for (const huddle_dtype dtype : kernels::reducible_dtypes()) {
    for (int op = HUDDLE_SUM; op <= HUDDLE_BXOR; ++op) {
      const Reduction each{dtype, static_cast<huddle_op>(op), ranks};
      if (kernels::is_defined(each.op, each.dtype)) reductions.push_back(each);
    }
  }
  return reductions;
}

std::string describe(const Reduction& reduction) {
  return std::string(kernels::name(reduction.op)) + " of " +
         std::string(kernels::name(reduction.dtype));
}

Bytes written(const Pattern& pattern, huddle_dtype dtype, std::uint64_t iteration) {
  Bytes bytes(kCount * kernels::element_bytes(dtype));
  pattern.write(bytes, iteration);
  return bytes;
}

/// Reduces the inputs of `contributors` in that order, and returns how many elements the check
/// finds wrong.
template <class T, class Combine>
std::uint64_t wrong_after(const Reduction& reduction, const std::vector<int>& contributors,
                          const Combine& combine) {
  std::vector<T> total;
  for (const int rank : contributors) {
    std::vector<T> input(kCount);
    reduction.input(rank).write(std::as_writable_bytes(std::span(input)), 3);
    for (std::size_t index = 0; index < total.size(); ++index) {
      input[index] = combine(total[index], input[index]);
    }
    total = input;
  }
  return reduction.result().count_wrong(std::as_bytes(std::span(total)), 3);
}

template <class T, class Combine>
void expect_every_rank_to_matter(huddle_dtype dtype, huddle_op op, const Combine& combine) {
  const Reduction reduction{dtype, op, 40};
  SCOPED_TRACE(describe(reduction));
  std::vector<int> backwards(reduction.ranks);
  std::iota(backwards.rbegin(), backwards.rend(), 0);
  EXPECT_EQ(wrong_after<T>(reduction, backwards, combine), 0);
  for (int absent = 0; absent < reduction.ranks; ++absent) {
    std::vector<int> others = backwards;
    std::erase(others, absent);
    EXPECT_GT(wrong_after<T>(reduction, others, combine), 0) << "without rank " << absent;
  }
}

TEST(BenchCheck, CountsEachElementThatDiffersInOneBit) {
  for (const Reduction& reduction : every_reduction(3)) {
    const Pattern result = reduction.result();
    Bytes bytes = written(result, reduction.dtype, 7);
    EXPECT_EQ(result.count_wrong(bytes, 7), 0) << describe(reduction);
    bytes.front() ^= std::byte{1};
    bytes.back() ^= std::byte{0x80};
    EXPECT_EQ(result.count_wrong(bytes, 7), 2) << describe(reduction);
  }
}

TEST(BenchCheck, CatchesTheResultOfTheCallBefore) {
  for (const Reduction& reduction : every_reduction(8)) {
    const Pattern result = reduction.result();
    EXPECT_GT(result.count_wrong(written(result, reduction.dtype, 6), 7), kCount / 4)
        << describe(reduction);
  }
}

TEST(BenchCheck, CatchesAShiftedResult) {
  for (const Reduction& reduction : every_reduction(8)) {
    const Pattern result = reduction.result();
    const Bytes bytes = written(result, reduction.dtype, 0);
    for (const std::size_t shift : {1, 8, 4096}) {
      const auto shifted =
          std::span(bytes).subspan(shift * kernels::element_bytes(reduction.dtype));
      EXPECT_GT(result.count_wrong(shifted, 0), kCount / 8) << describe(reduction);
    }
  }
}

TEST(BenchCheck, CatchesAnInputThatWasLeftAlone) {
  for (const Reduction& reduction : every_reduction(2)) {
    for (const int rank : {0, 1}) {
      const Bytes input = written(reduction.input(rank), reduction.dtype, 0);
      EXPECT_GT(reduction.result().count_wrong(input, 0), kCount / 8) << describe(reduction);
    }
  }
}

TEST(BenchCheck, AcceptsAnyOrderOfRanksAndCatchesTheLossOfAnyOne) {
  const auto max = [](auto left, auto right) { return std::max(left, right); };
  const auto min = [](auto left, auto right) { return std::min(left, right); };
  expect_every_rank_to_matter<float>(HUDDLE_FLOAT32, HUDDLE_SUM, std::plus());
  expect_every_rank_to_matter<float>(HUDDLE_FLOAT32, HUDDLE_PRODUCT, std::multiplies());
  expect_every_rank_to_matter<double>(HUDDLE_FLOAT64, HUDDLE_MIN, min);
  expect_every_rank_to_matter<std::int8_t>(HUDDLE_INT8, HUDDLE_MAX, max);
  expect_every_rank_to_matter<std::uint8_t>(HUDDLE_UINT8, HUDDLE_PRODUCT, std::multiplies());
  expect_every_rank_to_matter<std::uint16_t>(HUDDLE_UINT16, HUDDLE_BAND, std::bit_and());
  expect_every_rank_to_matter<std::uint64_t>(HUDDLE_UINT64, HUDDLE_BXOR, std::bit_xor());
  expect_every_rank_to_matter<std::uint8_t>(HUDDLE_BOOL, HUDDLE_SUM, std::bit_or());
}

TEST(BenchCheck, StaysExactWhenBfloat16IsCutShortAfterEveryAddition) {
  expect_every_rank_to_matter<std::uint16_t>(
      HUDDLE_BFLOAT16, HUDDLE_SUM, [](std::uint32_t left, std::uint32_t right) {
        const float sum = std::bit_cast<float>(left << 16) + std::bit_cast<float>(right << 16);
        return static_cast<std::uint16_t>(std::bit_cast<std::uint32_t>(sum) >> 16);
      });
}

TEST(BenchCheck, CatchesARankThatWasAddedTwice) {
  EXPECT_EQ(wrong_after<float>({HUDDLE_FLOAT32, HUDDLE_SUM, 3}, {0, 1, 1, 2}, std::plus()), kCount);
}

}  // namespace
}  // namespace huddle::cli
