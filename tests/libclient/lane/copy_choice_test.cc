#include "libclient/lane/copy_choice.h"

#include <gtest/gtest.h>

namespace huddle::client {
namespace {

/// Moves blocks of 1 MiB, which take these many microseconds with one copy and with two. Returns
/// how many took one copy.
int move_blocks(CopyChoice& choice, int blocks, int one, int two) {
  constexpr std::size_t kBytes = 1 << 20;
  int with_one = 0;
  for (int block = 0; block < blocks; ++block) {
    const bool takes_one = choice.takes_one_copy(kBytes);
    choice.count(kBytes);
    choice.record(kBytes, takes_one, std::chrono::microseconds(takes_one ? one : two));
    with_one += takes_one ? 1 : 0;
  }
  return with_one;
}

TEST(LaneCopyChoice, SettlesOnTheQuickerWayAndFollowsAChange) {
  CopyChoice choice;
  EXPECT_LT(move_blocks(choice, 10'000, 90, 30), 100);
  EXPECT_GT(move_blocks(choice, 10'000, 10, 30), 9500);
}

TEST(LaneCopyChoice, SoonRecoversFromAFewDisturbedBlocks) {
  CopyChoice choice;
  move_blocks(choice, 1000, 90, 30);
  move_blocks(choice, 6, 90, 2000);
  EXPECT_GT(move_blocks(choice, 20, 90, 30), 10);
  EXPECT_LT(move_blocks(choice, 100, 90, 30), 10);
}

}  // namespace
}  // namespace huddle::client
