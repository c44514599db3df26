// Tests of groups with so many real daemons that most of them are not each other's neighbours.
#include <numeric>

#include "tests/harness/faults.h"
#include "tests/harness/sends.h"

namespace huddle::harness {
namespace {

std::vector<int> all_but(int size, const std::vector<int>& lost) {
  std::vector<int> ranks(static_cast<std::size_t>(size));
  std::iota(ranks.begin(), ranks.end(), 0);
  for (const int rank : lost) std::erase(ranks, rank);
  return ranks;
}

TEST(ManyNodes, JoinReduceLoseOneAndShrinkWithFewPeersEach) {
  constexpr int kNodes = kSanitized ? 16 : 64;
  constexpr int kLost = 13;
  Nodes nodes(kNodes);
  const std::size_t with_no_group = open_descriptors(nodes[0].pid());
  Milestone summed;
  Milestone counted;
  Milestone under_way;
  Job job(nodes, in_blocks(kNodes, kNodes), [&](Self& self) {
    expect_working_sum(self);
    summed.reach();
    counted.await();
    const huddle_status status = sum_until_it_fails(self, under_way, Memory::kPrivate, 1000);
    if (self.rank == kLost) return;
    expect_failure(status, HUDDLE_ERROR_DAEMON_LOST, kLost, "rank 13");
    expect_shrink_to(self, all_but(kNodes, {kLost}));
  });
  summed.await(kNodes);
  for (int node = 0; node < kNodes; ++node) {
    SCOPED_TRACE(concat("node ", node));
    constexpr std::size_t kMostPeers = 2 * std::bit_width(kNodes - 1U);
    EXPECT_LT(nodes[node].metric("huddle_peer_paths"), kMostPeers);
    EXPECT_LT(open_descriptors(nodes[node].pid()), with_no_group + 8 * kMostPeers);
  }
  counted.reach();
  under_way.await(kNodes);
  nodes[kLost].end_with(SIGKILL);
}

TEST(ManyNodes, ANodeThatLosesAllOfItsNeighboursStillShrinksWithTheRest) {
  constexpr int kNodes = 20;
  const std::vector lost{1, 2, 4, 8, 12, 16, 18, 19};
  Nodes nodes(kNodes);
  Milestone under_way;
  Milestone killed;
  Job job(nodes, in_blocks(kNodes, kNodes), [&](Self& self) {
    EXPECT_EQ(sum_until_it_fails(self, under_way, Memory::kPrivate, 1000),
              HUDDLE_ERROR_DAEMON_LOST);
    killed.await();
    if (std::ranges::count(lost, self.rank) == 0) expect_shrink_to(self, all_but(kNodes, lost));
  });
  under_way.await(kNodes);
  for (const int node : lost) nodes[node].process().freeze();
  for (const int node : lost) nodes[node].end_with(SIGKILL);
  killed.reach();
}

TEST(ManyNodes, RanksOfNodesThatAreNotNeighboursSendToEachOtherAndLearnOfALeaving) {
  constexpr int kNodes = 14;
  run(in_blocks(kNodes, kNodes), [](Self& self) {
    const int peer = (self.rank + kNodes / 2) % kNodes;
    expect_working_exchange(self, peer, 50'000);
    // The nodes of ranks 3 and 6 have had nothing to do with each other.
    if (self.rank != 3) return;
    const Words word(Memory::kPrivate, 1);
    expect_failure(receive(self, word, 6, 0), HUDDLE_ERROR_RANK_LOST, 6, "rank 6 .*left");
  });
}

}  // namespace
}  // namespace huddle::harness
