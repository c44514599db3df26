#include "kernels/copy.h"

#include <gtest/gtest.h>

#include <vector>

namespace huddle::kernels {
namespace {

TEST(Copy, BothKindsWriteTheirRangeAndNoMoreAtEveryAlignment) {
  std::vector<std::byte> from(5000);
  for (std::size_t i = 0; i < from.size(); ++i) from[i] = static_cast<std::byte>(i % 251 + 1);
  for (const auto kind : {copy, copy_past_cache}) {
    for (std::size_t offset = 0; offset < 34; ++offset) {
      for (const std::size_t bytes : {0, 1, 15, 16, 17, 100, 4099}) {
        std::vector<std::byte> to(from.size());
        std::vector<std::byte> expected = to;
        std::copy_n(&from[offset / 2], bytes, &expected[offset]);
        kind(&to[offset], &from[offset / 2], bytes);
        ASSERT_EQ(to, expected) << bytes << " bytes at " << offset;
      }
    }
  }
}

}  // namespace
}  // namespace huddle::kernels
