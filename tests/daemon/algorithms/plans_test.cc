// Runs every algorithm's plans through the checker. manual_test.cc runs them again, with even sizes
// on up to 1,024 nodes, to measure their cost.
#include <algorithm>
#include <array>
#include <random>

#include <gtest/gtest.h>

#include "tests/daemon/algorithms/checker.h"

namespace huddle::daemon {
namespace {

using shm::Collective;

/// How long the data is, or for a collective with blocks, how their lengths vary.
enum class Sizes { kEmpty, kSmall, kEven, kUneven, kOneLarge };

class EveryAlgorithm : public testing::TestWithParam<Algorithm> {
 protected:
  /// Makes a scenario whose other parameters are random. The seed is fixed, so every run gets the
  /// same ones.
  Scenario draw(Placement placement, Sizes sizes) {
    const int nodes = placement.nodes();
    const Rank root{static_cast<int>(below(static_cast<std::uint64_t>(placement.ranks())))};
    Scenario scenario{std::move(placement), GetParam().collective, {GetParam().name}};
    if (scenario.traits().has_root()) scenario.root = root;
    if (GetParam().name == HUDDLE_ALGORITHM_BCUBE) {
      scenario.choice.base = 2 + static_cast<int>(below(below(2) == 0 ? 6 : std::min(nodes, 40)));
    }
    set_in_place(scenario, below(2) == 0);
    scenario.inputs_are_partials = below(2) == 0;
    scenario.counts = draw_counts(scenario, sizes);
    if (below(3) == 0) {
      scenario.frame_count =
          1 + *std::max_element(scenario.counts.begin(), scenario.counts.end()) / 3;
    }
    return scenario;
  }

  static void set_in_place(Scenario& scenario, bool in_place) {
    scenario.in_place = in_place && scenario.collective != Collective::kAlltoall;
  }

  /// Checks the scenario. Also checks that a later slice, in which less is left of each block, has
  /// no new senders.
  void verify(const Scenario& scenario) {
    Scenario later = scenario;
    for (std::uint64_t& count : later.counts) count = below(count + 1);
    try {
      const std::vector<Plan> plans = scenario.plans();
      check(scenario, plans);
      for (int node = 0; node < scenario.placement.nodes(); ++node) {
        check_senders(Node{node}, plans[index(Node{node})], later.plan(Node{node}));
      }
    } catch (const Violation& violation) {
      FAIL() << scenario.describe() << ": " << violation.what();
    }
  }

 private:
  std::uint64_t below(std::uint64_t limit) { return random_() % limit; }

  std::vector<std::uint64_t> draw_counts(const Scenario& scenario, Sizes sizes) {
    const auto nodes = static_cast<std::uint64_t>(scenario.placement.nodes());
    const bool blocks = scenario.traits().has_blocks();
    std::vector<std::uint64_t> counts(scenario.counts_needed());
    for (std::uint64_t& count : counts) {
      if (sizes == Sizes::kSmall)
        count = blocks ? below(8) / 7 : 1 + below(std::min<std::uint64_t>(nodes, 8));
      if (sizes == Sizes::kEven) count = blocks ? 2 : nodes;
      if (sizes == Sizes::kUneven) count = blocks ? below(4) : nodes + 1 + below(nodes);
      if (sizes == Sizes::kOneLarge) count = below(2);
    }
    if (sizes == Sizes::kOneLarge) counts[below(counts.size())] = 1 + below(2 * nodes);
    return counts;
  }

  std::mt19937_64 random_;
};

std::vector<Placement> placements(int nodes) {
  return {in_blocks(nodes, 1), in_blocks(nodes, 2), interleaved(nodes, nodes <= 8 ? 3 : 2),
          lopsided(nodes, 4)};
}

constexpr std::array kAllSizes{Sizes::kEmpty, Sizes::kSmall, Sizes::kEven, Sizes::kUneven,
                               Sizes::kOneLarge};

TEST_P(EveryAlgorithm, IsRightInEveryVariationOnUpTo8Nodes) {
  for (int nodes = 1; nodes <= 8; ++nodes) {
    for (const Placement& placement : placements(nodes)) {
      for (const Sizes sizes : kAllSizes) {
        for (const bool in_place : {false, true}) {
          for (const bool inputs_are_partials : {false, true}) {
            Scenario scenario = draw(placement, sizes);
            set_in_place(scenario, in_place);
            scenario.inputs_are_partials = inputs_are_partials;
            ASSERT_NO_FATAL_FAILURE(verify(scenario));
          }
        }
      }
    }
  }
}

TEST_P(EveryAlgorithm, IsRightForEveryPlacementAndSizeOn9To33Nodes) {
  for (int nodes = 9; nodes <= 33; ++nodes) {
    for (const Placement& placement : placements(nodes)) {
      for (const Sizes sizes : kAllSizes) ASSERT_NO_FATAL_FAILURE(verify(draw(placement, sizes)));
    }
  }
}

TEST_P(EveryAlgorithm, IsRightOnUpTo1024Nodes) {
  for (const int nodes : {64, 100}) {
    verify(draw(interleaved(nodes, 2), Sizes::kUneven));
    verify(draw(lopsided(nodes, 9), Sizes::kOneLarge));
  }
  verify(draw(lopsided(256, 9), Sizes::kOneLarge));
  verify(draw(lopsided(1024, 9), Sizes::kSmall));
}

TEST_P(EveryAlgorithm, IsOneLocalPassOnOneNode) {
  const Plan plan = draw(in_blocks(1, 3), Sizes::kEven).plan(Node{0});
  EXPECT_EQ(plan.rounds.size(), 1U);
  EXPECT_EQ(plan.scratch_count, 0U);
}

INSTANTIATE_TEST_SUITE_P(Plans, EveryAlgorithm, testing::ValuesIn(all_algorithms()),
                         [](const auto& test) { return test.param.describe(); });

void expect_right(const Scenario& scenario) {
  EXPECT_NO_THROW(check(scenario, scenario.plans())) << scenario.describe();
}

TEST(Plans, RootedCollectivesAreRightForEveryRoot) {
  for (const Algorithm algorithm : all_algorithms()) {
    if (!shm::traits(algorithm.collective).has_root()) continue;
    for (int nodes = 1; nodes <= 17; ++nodes) {
      Scenario scenario{interleaved(nodes, 2), algorithm.collective, {algorithm.name}};
      scenario.counts.assign(scenario.counts_needed(), 1);
      scenario.in_place = true;
      for (int root = 0; root < scenario.placement.ranks(); ++root) {
        scenario.root = Rank{root};
        expect_right(scenario);
      }
    }
  }
}

TEST(Plans, BcubeIsRightForEveryBaseOnUpTo33Nodes) {
  for (int nodes = 2; nodes <= 33; ++nodes) {
    Scenario scenario{lopsided(nodes, 1), Collective::kAllreduce, {HUDDLE_ALGORITHM_BCUBE}};
    scenario.counts = {static_cast<std::uint64_t>(nodes) + 3};
    scenario.in_place = true;
    // All bases above the number of nodes give the same plan.
    for (int base = 2; base <= nodes + 1; ++base) {
      scenario.choice.base = base;
      expect_right(scenario);
    }
  }
}

TEST(Plans, BcubeIsRightForLargeBasesOn1024Nodes) {
  for (const int base : {32, 33, 513, 1023, shm::kMaxBase}) {
    Scenario scenario{in_blocks(1024, 1), Collective::kAllreduce, {HUDDLE_ALGORITHM_BCUBE, base}};
    scenario.counts = {35};
    expect_right(scenario);
  }
}

TEST(Plans, SmallCallsSendBeforeTheComparisonOfSignaturesEnds) {
  for (const Collective collective :
       {Collective::kAllreduce, Collective::kReduce, Collective::kBroadcast, Collective::kAllgather,
        Collective::kGather, Collective::kScatter, Collective::kReduceScatter}) {
    Scenario scenario{in_blocks(8, 2), collective, choose_algorithm({}, collective, 128, 8)};
    scenario.counts.assign(scenario.counts_needed(), 1);
    for (const Plan& plan : scenario.plans()) {
      bool waited = false;
      for (const Round& round : plan.rounds) {
        waited |= round.writes_output;
        EXPECT_TRUE(!waited || round.sends.empty()) << scenario.describe();
      }
    }
  }
}

TEST(Plans, AnAlltoallOfSmallBlocksSendsEachNodeOneFrame) {
  Scenario scenario{in_blocks(3, 32), Collective::kAlltoall, {HUDDLE_ALGORITHM_DIRECT}};
  scenario.counts.assign(scenario.counts_needed(), 5);
  std::vector<Node> receivers;
  std::size_t steps = 0;
  const Plan plan = scenario.plan(Node{1});
  for (const Round& round : plan.rounds) {
    for (const Transfer& send : round.sends) receivers.push_back(send.peer);
    steps += round.local_steps.size();
  }
  EXPECT_EQ(receivers, std::vector({Node{2}, Node{0}}));
  EXPECT_EQ(steps, 3U);
}

TEST(Plans, AnAlltoallStaysWithinTheBuffersOfRanksThatDisagree) {
  const Placement placement = in_blocks(1, 2);
  PlanParams params{placement, Node{0}, Collective::kAlltoall, {HUDDLE_ALGORITHM_DIRECT}};
  const auto counts = [](std::uint64_t first) {
    return [first](std::uint32_t local_rank, Rank other) -> std::uint64_t {
      return local_rank == index(other) ? 0 : local_rank == 0 ? first : 2;
    };
  };
  const Exchange exchange(placement, Node{0}, counts(9), counts(7));
  params.exchange = &exchange;
  const Plan plan = make_plan(params);
  ASSERT_EQ(plan.rounds.at(0).local_steps.size(), 2U);
  for (const LocalStep& step : plan.rounds[0].local_steps) {
    EXPECT_EQ(step.sources.at(0).count, 2U);
    EXPECT_EQ(step.destinations.at(0).count, 2U);
  }
}

TEST(Plans, AnAlgorithmThatDoesNotSuitHasNoPlan) {
  const auto plan = [](Collective collective, shm::AlgorithmChoice choice) {
    const Placement placement = in_blocks(2, 1);
    return make_plan({placement, Node{0}, collective, choice});
  };
  EXPECT_THROW(plan(Collective::kAllreduce, {HUDDLE_ALGORITHM_AUTO}), std::invalid_argument);
  EXPECT_THROW(plan(Collective::kAllreduce, {HUDDLE_ALGORITHM_TREE}), std::invalid_argument);
  EXPECT_THROW(plan(Collective::kAllreduce, {HUDDLE_ALGORITHM_BCUBE, 1}), std::invalid_argument);
  EXPECT_THROW(plan(Collective::kSparseAllreduce, {HUDDLE_ALGORITHM_RECURSIVE_DOUBLING}),
               std::invalid_argument);
}

TEST(Auto, TakesTheFirstRuleThatFitsBeforeTheTable) {
  const shm::AlgorithmChoice bcube{HUDDLE_ALGORITHM_BCUBE, 3};
  const shm::AlgorithmChoice ring{HUDDLE_ALGORITHM_RING};
  const std::array rules{shm::Rule{Collective::kAllreduce, 100, 4, bcube},
                         shm::Rule{Collective::kAllreduce, 200, 8, ring}};
  EXPECT_EQ(choose_algorithm(rules, Collective::kAllreduce, 100, 4), bcube);
  EXPECT_EQ(choose_algorithm(rules, Collective::kAllreduce, 101, 4), ring);
  EXPECT_EQ(choose_algorithm(rules, Collective::kAllreduce, 100, 5), ring);
  EXPECT_EQ(choose_algorithm(rules, Collective::kAllreduce, 201, 4).algorithm,
            HUDDLE_ALGORITHM_RECURSIVE_DOUBLING);
  EXPECT_EQ(choose_algorithm(rules, Collective::kAllgather, 100, 4).algorithm,
            HUDDLE_ALGORITHM_BRUCK);
}

TEST(Auto, ARuleThatSaysAutoDefersToTheTableAndNotToLaterRules) {
  const std::array rules{shm::Rule{Collective::kAllreduce, 100, 4, {HUDDLE_ALGORITHM_AUTO}},
                         shm::Rule{Collective::kAllreduce, 200, 4, {HUDDLE_ALGORITHM_RING}}};
  EXPECT_EQ(choose_algorithm(rules, Collective::kAllreduce, 100, 4).algorithm,
            HUDDLE_ALGORITHM_RECURSIVE_DOUBLING);
}

TEST(Auto, SkipsARuleWhoseAlgorithmDoesNotSuit) {
  const std::array rules{shm::Rule{Collective::kAllreduce, 100, 4, {HUDDLE_ALGORITHM_BCUBE, 0}},
                         shm::Rule{Collective::kAllreduce, 100, 4, {HUDDLE_ALGORITHM_RING}}};
  EXPECT_EQ(choose_algorithm(rules, Collective::kAllreduce, 100, 4).algorithm,
            HUDDLE_ALGORITHM_RING);
}

TEST(Auto, HasAnAlgorithmForTheLargestCallOfEveryCollective) {
  for (std::size_t number = 0; number < shm::all_collectives().size(); ++number) {
    const auto collective = static_cast<Collective>(number);
    EXPECT_NE(choose_algorithm({}, collective, UINT64_MAX, shm::kMaxRanks).algorithm,
              HUDDLE_ALGORITHM_AUTO)
        << shm::name(collective);
  }
}

}  // namespace
}  // namespace huddle::daemon
