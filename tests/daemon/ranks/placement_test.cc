// Tests of how ranks and threads are placed, on machines that hwloc makes up.
#include <gmock/gmock.h>

#include <cstdlib>
#include <map>
#include <set>

#include "daemon/ranks/lane_sets.h"
#include "shm/memory/lane.h"

namespace huddle::daemon {
namespace {

using Location = Hardware::Location;

cpu_set_t cpus_from(int first, int count) {
  cpu_set_t cpus{};
  for (int cpu = first; cpu < first + count; ++cpu) CPU_SET(cpu, &cpus);
  return cpus;
}

/// Two sockets of 128 CPUs, with 64 in a NUMA node and 16 at a cache.
class LargeMachine : public testing::Test {
 protected:
  LargeMachine() {
    setenv("HWLOC_SYNTHETIC", "package:2 group:2 [numa] l3:4 core:8 pu:2", 1);
    hardware_.discover();
  }
  ~LargeMachine() override { unsetenv("HWLOC_SYNTHETIC"); }

  Hardware hardware_;
};

/// Expects one tree with small sets, and returns the number of levels of sets.
std::size_t levels_of(const std::vector<std::uint32_t>& parents, std::size_t ranks) {
  std::map<std::size_t, std::size_t> members;
  for (std::size_t place = 0; place < parents.size(); ++place) {
    EXPECT_GT(parents[place], std::max(place, ranks - 1));
    ++members[parents[place]];
  }
  EXPECT_EQ(members.size(), parents.size() + 1 - ranks) << "some set is empty";
  for (const auto& [set, count] : members) EXPECT_LE(count, shm::kMaxSetSize) << "in set " << set;
  std::size_t most = 0;
  for (std::size_t rank = 0; rank < ranks; ++rank) {
    std::size_t levels = 0;
    for (std::size_t place = rank; place < parents.size(); place = parents[place]) ++levels;
    most = std::max(most, levels);
  }
  return most;
}

TEST_F(LargeMachine, AProcessIsLocatedAsCloselyAsItsCpusAllow) {
  EXPECT_EQ(hardware_.locate(cpus_from(211, 2)), Location({1, 3, 13}));
  EXPECT_EQ(hardware_.locate(cpus_from(64, 32)), Location({0, 1}));
  EXPECT_EQ(hardware_.locate(cpus_from(128, 128)), Location({1}));
  EXPECT_EQ(hardware_.locate(cpus_from(120, 16)), Location());
}

TEST_F(LargeMachine, OneHeaderLeavesEachCacheNumaNodeAndSocket) {
  std::vector<Location> ranks;
  ranks.reserve(256);
  // A launcher may deal the ranks out in any order.
  for (int rank = 0; rank < 256; ++rank)
    ranks.push_back(hardware_.locate(cpus_from(rank * 37 % 256, 1)));
  const std::vector<std::uint32_t> parents = make_lane_sets(ranks);
  EXPECT_EQ(levels_of(parents, ranks.size()), 5U);

  for (const std::ptrdiff_t depth : {1, 2, 3}) {
    // For each place, the sockets, the NUMA nodes or the caches of the ranks below it.
    std::vector<std::set<Location>> below(parents.size() + 1);
    std::multiset<Location> leaving;
    for (std::size_t place = 0; place < parents.size(); ++place) {
      if (place < ranks.size())
        below[place].emplace(ranks[place].begin(), ranks[place].begin() + depth);
      below[parents[place]].insert(below[place].begin(), below[place].end());
    }
    for (std::size_t place = 0; place < parents.size(); ++place) {
      if (below[place].size() == 1 && below[parents[place]].size() > 1)
        leaving.insert(*below[place].begin());
    }
    EXPECT_THAT(leaving, testing::ElementsAreArray(below.back())) << "at depth " << depth;
  }
}

TEST_F(LargeMachine, RanksThatAreBoundLooselyOrNotAtAllJoinTheSameTree) {
  for (int size = shm::kMaxRanksWithoutTree + 1; size <= 300; ++size) {
    std::vector<Location> ranks;
    for (int rank = 0; rank < size; ++rank) {
      const int width = 1 << (rank * size % 9);
      ranks.push_back(hardware_.locate(cpus_from(rank * 53 % 256 / width * width, width)));
    }
    EXPECT_LE(levels_of(make_lane_sets(ranks), ranks.size()), 10U);
  }
  EXPECT_EQ(levels_of(make_lane_sets(std::vector<Location>(512)), 512), 3U);
  EXPECT_THAT(make_lane_sets(std::vector<Location>(shm::kMaxRanksWithoutTree)), testing::IsEmpty());
}

TEST_F(LargeMachine, ThreadsTakeTurnsBetweenSocketsAndCachesAndKeepToTheAllowedCpus) {
  const std::vector<cpu_set_t> places = hardware_.spread_over(cpus_from(104, 56));
  std::vector<std::uint32_t> caches;
  for (const cpu_set_t& place : places) {
    caches.push_back(hardware_.locate(place).at(2));
    EXPECT_EQ(CPU_COUNT(&place), caches.back() == 6 ? 8 : 16);
  }
  ASSERT_EQ(caches.size(), 56U);
  EXPECT_THAT(std::vector(caches.begin(), caches.begin() + 5), testing::ElementsAre(6, 8, 7, 9, 6));
  EXPECT_EQ(std::ranges::count(caches, 6), 8);
  EXPECT_EQ(std::ranges::count(caches, 9), 16);
}

}  // namespace
}  // namespace huddle::daemon
