#include "daemon/sharing/fair_queue.h"

#include <gtest/gtest.h>

#include <map>

namespace huddle::daemon {
namespace {

constexpr std::size_t kFrame = 256 << 10;

int serve(FairQueue<int>& queue) {
  int served = 0;
  queue.serve_next([&](int item, std::size_t& bytes) {
    served = item;
    bytes = kFrame;
    return true;
  });
  return served;
}

/// Counts how many of 1,200 frames each group gets to send, if each always has two waiting.
std::map<int, int> split_among(const std::vector<Share>& shares) {
  FairQueue<int> queue;
  for (std::size_t i = 0; i < 2 * shares.size(); ++i)
    queue.push(shares[i / 2], static_cast<int>(i / 2));
  std::map<int, int> turns;
  for (int i = 0; i < 1200; ++i) {
    const int group = serve(queue);
    ++turns[group];
    queue.push(shares[static_cast<std::size_t>(group)], group);
  }
  return turns;
}

TEST(FairQueue, AUsersGroupsShareByTheirWeights) {
  EXPECT_NEAR(split_among({{0, 1, 1, 3}, {0, 1, 2, 1}})[0], 900, 5);
}

TEST(FairQueue, UsersShareByTheirWeightsWhateverTheirGroupsAskFor) {
  EXPECT_NEAR(split_among({{7, 3, 1, 1}, {8, 1, 2, 1000}, {8, 1, 3, 1000}})[0], 900, 5);
}

TEST(FairQueue, ANewcomerGoesFirstButGainsNothingFromHavingBeenIdle) {
  FairQueue<int> queue;
  for (int i = 0; i < 1000; ++i) queue.push({.group = 1}, 1);
  for (int i = 0; i < 500; ++i) serve(queue);
  for (int i = 0; i < 100; ++i) queue.push({.group = 2}, 2);
  EXPECT_EQ(serve(queue), 2);
  int newcomers = 0;
  for (int i = 0; i < 100; ++i) newcomers += serve(queue) == 2 ? 1 : 0;
  EXPECT_NEAR(newcomers, 50, 2);
}

TEST(FairQueue, AGroupsItemsKeepTheirOrderWhenSomeAreErased) {
  FairQueue<int> queue;
  for (int i = 0; i < 6; ++i) queue.push({}, i);
  queue.erase_if([](int item) { return item % 2 == 0; });
  for (const int expected : {1, 3, 5}) EXPECT_EQ(serve(queue), expected);
  EXPECT_TRUE(queue.empty());
}

}  // namespace
}  // namespace huddle::daemon
