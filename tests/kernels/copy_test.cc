#include "kernels/copy.h"

#include <gtest/gtest.h>

#include <vector>

namespace huddle::kernels {
namespace {

TEST(Copy, BothKindsWriteTheirRangeAndNoMoreAtEveryAlignmentAndSkew) {
  // Both ranges are in one buffer, so that their offsets within their pages are known relative to
  // each other.
  constexpr std::size_t kHalf = 3 * 4096;
  std::vector<std::byte> before(2 * kHalf);
  for (std::size_t i = 0; i < kHalf; ++i) before[i] = static_cast<std::byte>(i % 251 + 1);
  for (const auto kind : {copy, copy_past_cache}) {
    for (std::size_t to = kHalf; to < kHalf + 66; ++to) {
      for (const std::size_t from : {0, 7, 33, 1000}) {
        for (const std::size_t bytes : {0, 1, 15, 16, 17, 63, 64, 65, 100, 200, 4099, 9000}) {
          std::vector<std::byte> memory = before;
          std::vector<std::byte> expected = before;
          std::copy_n(&before[from], bytes, &expected[to]);
          kind(&memory[to], &memory[from], bytes);
          ASSERT_TRUE(memory == expected) << bytes << " bytes from " << from << " to " << to;
        }
      }
    }
  }
}

}  // namespace
}  // namespace huddle::kernels
