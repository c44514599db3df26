// These tests give their expected results as literals, to catch a mistake that the kernels and the
// reference share.
#include "kernels/fold.h"

#include <gtest/gtest.h>
#include <sys/mman.h>

#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>
#include <memory>
#include <vector>

namespace huddle::kernels {
namespace {

/// Reduces one element from each rank.
template <class T>
T reduce(huddle_dtype dtype, huddle_op op, const std::vector<T>& inputs,
         const std::vector<double>& scales = {}) {
  std::vector<const std::byte*> sources;
  sources.reserve(inputs.size());
  for (const T& input : inputs) sources.push_back(reinterpret_cast<const std::byte*>(&input));
  T result{};
  std::byte* const destinations[] = {reinterpret_cast<std::byte*>(&result)};
  run({.reduction = {dtype, op, static_cast<std::uint32_t>(inputs.size())},
       .sources = sources,
       .scales = scales,
       .destinations = destinations},
      0, 1);
  return result;
}

std::uint16_t float16(huddle_op op, const std::vector<std::uint16_t>& inputs) {
  return reduce(HUDDLE_FLOAT16, op, inputs);
}

std::uint32_t float32_bits(huddle_op op, const std::vector<float>& inputs) {
  return std::bit_cast<std::uint32_t>(reduce(HUDDLE_FLOAT32, op, inputs));
}

TEST(Fold, ABFloat16SumRoundsOnce) {
  constexpr std::uint16_t kOne = 0x3f80, k256 = 0x4380, k264 = 0x4384;
  std::vector<std::uint16_t> inputs(8, kOne);
  inputs[0] = k256;
  EXPECT_EQ(reduce(HUDDLE_BFLOAT16, HUDDLE_SUM, inputs), k264);
}

TEST(Fold, Float16KeepsSubnormalsAndOverflowsToInfinity) {
  constexpr std::uint16_t kLargest = 0x7bff, kSixteen = 0x4c00, kInfinity = 0x7c00;
  EXPECT_EQ(float16(HUDDLE_SUM, {1, 2}), 3);
  EXPECT_EQ(float16(HUDDLE_SUM, {kLargest, kSixteen - 1}), kLargest);
  EXPECT_EQ(float16(HUDDLE_SUM, {kLargest, kSixteen}), kInfinity);
  EXPECT_EQ(float16(HUDDLE_AVG, {kLargest, kLargest}), kLargest);
}

TEST(Fold, FloatsAreAddedInTheOrderOfTheSources) {
  EXPECT_EQ(reduce<float>(HUDDLE_FLOAT32, HUDDLE_SUM, {1e30F, -1e30F, 1}), 1);
  EXPECT_EQ(reduce<float>(HUDDLE_FLOAT32, HUDDLE_SUM, {1, 1e30F, -1e30F}), 0);
}

TEST(Fold, MinAndMaxGiveTheQuietNanIfAnySourceIsNan) {
  for (const huddle_op op : {HUDDLE_MIN, HUDDLE_MAX}) {
    EXPECT_EQ(float32_bits(op, {-NAN, 1, 2}), 0x7fc00000U);
    EXPECT_EQ(float32_bits(op, {1, 2, -NAN}), 0x7fc00000U);
    EXPECT_EQ(float16(op, {0, 0xfc01, 1}), 0x7e00);
  }
}

TEST(Fold, MinusZeroIsLessThanZeroInEitherOrder) {
  EXPECT_EQ(float32_bits(HUDDLE_MIN, {0.0F, -0.0F}), 0x80000000U);
  EXPECT_EQ(float32_bits(HUDDLE_MIN, {-0.0F, 0.0F}), 0x80000000U);
  EXPECT_EQ(float32_bits(HUDDLE_MAX, {0.0F, -0.0F}), 0U);
  EXPECT_EQ(float32_bits(HUDDLE_MAX, {-0.0F, 0.0F}), 0U);
}

TEST(Fold, AFloatAverageIsATrueDivision) {
  // Multiplying by a third gives the next float up.
  EXPECT_EQ(reduce<float>(HUDDLE_FLOAT32, HUDDLE_AVG, {5, 0, 0}), 0x1.aaaaaap0F);
}

TEST(Fold, AScaledSumRoundsEachProductBeforeAdding) {
  // The square is 1 + 2^-11 + 2^-24, and a fused multiply-add would keep the last term.
  constexpr float kFactor = 1 + 0x1p-12F;
  EXPECT_EQ(reduce<float>(HUDDLE_FLOAT32, HUDDLE_PREMUL_SUM, {1, kFactor}, {-1, kFactor}),
            0x1p-11F);
}

TEST(Fold, IntegersWrap) {
  EXPECT_EQ(reduce<std::int32_t>(HUDDLE_INT32, HUDDLE_SUM, {INT32_MAX, 1}), INT32_MIN);
  EXPECT_EQ(reduce<std::uint16_t>(HUDDLE_UINT16, HUDDLE_PRODUCT, {65535, 65535}), 1);
  EXPECT_EQ(reduce<std::uint8_t>(HUDDLE_UINT8, HUDDLE_PREMUL_SUM, {1, 2}, {-5, 257}), 253);
}

TEST(Fold, AnIntegerAverageTruncatesTowardZero) {
  EXPECT_EQ(reduce<std::int8_t>(HUDDLE_INT8, HUDDLE_AVG, {-3, -4}), -3);
  EXPECT_EQ(reduce<std::int8_t>(HUDDLE_INT8, HUDDLE_AVG, {3, 4}), 3);
}

template <class T>
void expect_limits_to_average_to_themselves(huddle_dtype dtype) {
  for (const T limit : {std::numeric_limits<T>::min(), std::numeric_limits<T>::max()}) {
    EXPECT_EQ(reduce(dtype, HUDDLE_AVG, std::vector<T>(65536, limit)), limit);
  }
}

TEST(Fold, AnIntegerAverageOfTheLargestGroupDoesNotOverflow) {
  expect_limits_to_average_to_themselves<std::int16_t>(HUDDLE_INT16);
  expect_limits_to_average_to_themselves<std::uint16_t>(HUDDLE_UINT16);
  expect_limits_to_average_to_themselves<std::int64_t>(HUDDLE_INT64);
  expect_limits_to_average_to_themselves<std::uint64_t>(HUDDLE_UINT64);
}

TEST(Fold, AnyNonZeroByteIsTrueAndResultsAreZeroOrOne) {
  EXPECT_EQ(reduce<std::uint8_t>(HUDDLE_BOOL, HUDDLE_SUM, {128, 128}), 1);
  EXPECT_EQ(reduce<std::uint8_t>(HUDDLE_BOOL, HUDDLE_BAND, {1, 2}), 1);
  EXPECT_EQ(reduce<std::uint8_t>(HUDDLE_BOOL, HUDDLE_BXOR, {1, 2}), 0);
  EXPECT_EQ(reduce<std::uint8_t>(HUDDLE_BOOL, HUDDLE_MAX, {200}), 1);
}

TEST(Fold, PartialsAreWideOnlyWhereTheSumNeedsRoomOrTheGroupAsks) {
  EXPECT_EQ(partial_bytes({HUDDLE_FLOAT16, HUDDLE_SUM}), 2U);
  EXPECT_EQ(partial_bytes({HUDDLE_FLOAT16, HUDDLE_AVG}), 4U);
  EXPECT_EQ(partial_bytes({HUDDLE_BFLOAT16, HUDDLE_AVG}), 2U);
  EXPECT_EQ(partial_bytes({HUDDLE_BFLOAT16, HUDDLE_SUM, 2, true}), 4U);
  EXPECT_EQ(partial_bytes({HUDDLE_BFLOAT16, HUDDLE_MIN, 2, true}), 2U);
  EXPECT_EQ(partial_bytes({HUDDLE_FLOAT32, HUDDLE_AVG, 2, true}), 4U);
  EXPECT_EQ(partial_bytes({HUDDLE_INT8, HUDDLE_AVG}), 4U);
  EXPECT_EQ(partial_bytes({HUDDLE_UINT64, HUDDLE_AVG}), 16U);
}

TEST(Fold, InputsArePartialsUnlessTheyNeedScalingOrWidening) {
  EXPECT_TRUE(inputs_are_partials({HUDDLE_FLOAT32, HUDDLE_AVG}));
  EXPECT_FALSE(inputs_are_partials({HUDDLE_FLOAT32, HUDDLE_PREMUL_SUM}));
  EXPECT_FALSE(inputs_are_partials({HUDDLE_INT32, HUDDLE_AVG}));
}

TEST(Fold, ARangeMayLieBeyond2To32Elements) {
  constexpr std::size_t kBegin = (std::size_t{1} << 32) - 100;
  constexpr std::size_t kEnd = kBegin + 1001;
  void* mapping = mmap(nullptr, kEnd + 1, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (mapping == MAP_FAILED) GTEST_SKIP() << "This process may not map 4 GiB.";
  const auto unmap = [](std::byte* address) { munmap(address, kEnd + 1); };
  const std::unique_ptr<std::byte[], decltype(unmap)> buffer(static_cast<std::byte*>(mapping));
  for (std::size_t i = kBegin; i <= kEnd; ++i) buffer[i] = std::byte{3};

  const std::byte* const sources[] = {buffer.get(), buffer.get()};
  std::byte* const destinations[] = {buffer.get()};
  run({.reduction = {HUDDLE_UINT8}, .sources = sources, .destinations = destinations}, kBegin,
      kEnd);

  for (std::size_t i = kBegin; i < kEnd; ++i) ASSERT_EQ(buffer[i], std::byte{6}) << i;
  EXPECT_EQ(buffer[kEnd], std::byte{3});
}

}  // namespace
}  // namespace huddle::kernels
