#include <gtest/gtest.h>

#include <fstream>
#include <iterator>
#include <set>
#include <string>
#include <vector>

#include "kernels/fold.h"
#include "kernels/variant.h"
#include "tests/kernels/comparison.h"

namespace huddle::kernels {

VariantEntry fold_portable64;

namespace {

void run_portable64(const Fold& fold, std::size_t begin, std::size_t end) {
  run_variant(fold_portable64, fold, begin, end);
}

class EachVariant : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    if (GetParam() == "portable64") variant_ = {"portable64", run_portable64};
    for (const Variant& variant : variants()) {
      if (variant.name == GetParam()) variant_ = variant;
    }
    if (variant_.run == nullptr) {
      GTEST_SKIP() << "This CPU lacks the instructions of the " << GetParam() << " variant.";
    }
  }

  Variant variant_{};
};

TEST_P(EachVariant, MatchesTheReferenceOnEveryDtypeOpAndForm) {
  EXPECT_EQ(compare_every_reduction(variant_), "");
}

TEST_P(EachVariant, MatchesTheReferenceOnEvery16BitFloat) {
  EXPECT_EQ(compare_every_16_bit_float(variant_), "");
}

TEST_P(EachVariant, RoundsToNearestEvenAtEveryBoundary) {
  EXPECT_EQ(compare_every_rounding_boundary(variant_), "");
}

TEST_P(EachVariant, IgnoresAndKeepsTheCallersFloatMode) {
  EXPECT_EQ(compare_in_another_float_mode(variant_), "");
}

INSTANTIATE_TEST_SUITE_P(Variants, EachVariant,
                         testing::Values("avx512", "avx2", "portable", "portable64"),
                         [](const auto& test) { return test.param; });

TEST(Variants, AreThoseThatTheCpuHasFastestFirst) {
  std::ifstream cpuinfo("/proc/cpuinfo");
  const std::set<std::string> words(std::istream_iterator<std::string>(cpuinfo), {});
  if (words.empty()) GTEST_SKIP() << "/proc/cpuinfo cannot be read.";

  std::vector<std::string> expected;
  if (words.contains("avx512f") && words.contains("avx512bw") && words.contains("avx512vl") &&
      words.contains("avx512dq")) {
    expected.emplace_back("avx512");
  }
  if (words.contains("avx2") && words.contains("f16c")) expected.emplace_back("avx2");
  expected.emplace_back("portable");

  std::vector<std::string> names;
  for (const Variant& variant : variants()) names.emplace_back(variant.name);
  EXPECT_EQ(names, expected);
}

}  // namespace
}  // namespace huddle::kernels
