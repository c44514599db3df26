#include "kernels/types.h"

#include <gtest/gtest.h>

#include <cmath>
#include <string>

namespace huddle::kernels {
namespace {

std::string ops_defined_for(huddle_dtype dtype) {
  std::string names;
  for (int number = -1; number < 20; ++number) {
    const auto op = static_cast<huddle_op>(number);
    if (is_defined(op, dtype)) names.append(names.empty() ? "" : " ").append(name(op));
  }
  return names;
}

TEST(Types, EveryDtypeHasANameAndAWidth) {
  std::string table;
  for (const huddle_dtype dtype : reducible_dtypes()) {
    table.append(name(dtype)).append(":").append(std::to_string(element_bytes(dtype))).append(" ");
    EXPECT_EQ(is_floating(dtype), name(dtype).find("float") != std::string::npos);
  }
  EXPECT_EQ(table,
            "float16:2 bfloat16:2 float32:4 float64:8 int8:1 int16:2 int32:4 int64:8 "
            "uint8:1 uint16:2 uint32:4 uint64:8 bool:1 ");
}

TEST(Types, FloatsHaveNoBitwiseOpsAndBoolsNoScaledOnes) {
  EXPECT_EQ(ops_defined_for(HUDDLE_BFLOAT16), "sum product min max avg premul_sum");
  EXPECT_EQ(ops_defined_for(HUDDLE_UINT8), "sum product min max avg premul_sum band bor bxor");
  EXPECT_EQ(ops_defined_for(HUDDLE_BOOL), "sum product min max band bor bxor");
}

TEST(Types, Float8HasAWidthButNoOps) {
  for (int number = HUDDLE_FLOAT8_E4M3FN; number <= HUDDLE_FLOAT8_E8M0FNU; ++number) {
    const auto dtype = static_cast<huddle_dtype>(number);
    EXPECT_TRUE(name(dtype).starts_with("float8_e"));
    EXPECT_EQ(element_bytes(dtype), 1U);
    EXPECT_EQ(ops_defined_for(dtype), "");
  }
}

TEST(Types, UnknownNumbersAreNeitherDtypesNorOps) {
  for (const int number : {-1, 0, 14, 1 << 30}) {
    const auto dtype = static_cast<huddle_dtype>(number);
    EXPECT_EQ(element_bytes(dtype), 0U);
    EXPECT_EQ(name(dtype), "");
    EXPECT_EQ(ops_defined_for(dtype), "");
    EXPECT_EQ(name(static_cast<huddle_op>(number)), "");
  }
}

TEST(Types, AnIntegersScaleIsAWholeNumberThatFitsAnInt64) {
  for (const double scale : {0.0, -3.0, -0x1p63, 0x1p63 - 1024}) {
    EXPECT_TRUE(is_valid_scale(scale, HUDDLE_UINT8)) << scale;
  }
  for (const double scale : {0.5, 0x1p63, -0x1p64, HUGE_VAL, std::nan("")}) {
    EXPECT_FALSE(is_valid_scale(scale, HUDDLE_INT64)) << scale;
    EXPECT_TRUE(is_valid_scale(scale, HUDDLE_FLOAT16)) << scale;
  }
}

}  // namespace
}  // namespace huddle::kernels
