// Runs random collectives through the real engine, under the seeded schedules of simulation.h.

#include <gtest/gtest.h>

#include "tests/daemon/engine/simulation.h"

namespace huddle::daemon {
namespace {

using shm::Collective;
using Words = std::vector<std::uint32_t>;

/// One collective, with every rank's buffers and what its output should become.
struct Trial {
  Trial(Random& random, int ranks, Collective collective, std::uint64_t count) {
    const shm::Traits& kind = traits(collective);
    signature = {.collective = collective, .dtype = HUDDLE_UINT32, .op = HUDDLE_SUM};
    signature.choice.algorithm = kind.algorithms[random() % kind.algorithms.size()];
    if (signature.choice.algorithm == HUDDLE_ALGORITHM_BCUBE)
      signature.choice.base = 2 + static_cast<int>(random() % 4);
    signature.root = static_cast<int>(random() % ranks);
    signature.count = count;

    for (int rank = 0; rank < ranks; ++rank) {
      const shm::Shape& shape = shapes.emplace_back(signature, Words64(), Rank{rank}, ranks, 4);
      std::uint32_t word = static_cast<std::uint32_t>(random());
      for (std::uint32_t& element : inputs.emplace_back(shape.in.total()))
        element = word = word * 69069 + 1;
      outputs.emplace_back(shape.out.total());
    }
    wanted = outputs;
    for (std::size_t to = 0; to < wanted.size(); ++to) {
      for (std::size_t from = 0; from < inputs.size(); ++from) {
        if (wanted[to].empty() || inputs[from].empty()) continue;
        const std::size_t source = kind.in == shm::Side::kAllBlocks ? to * count : 0;
        const std::size_t place = kind.out == shm::Side::kAllBlocks ? from * count : 0;
        for (std::size_t i = 0; i < count; ++i) wanted[to][place + i] += inputs[from][source + i];
      }
    }
  }

  /// Gives one rank a bad argument. The call must then fail on every rank, and write nothing.
  void reject(Rank rank) {
    rejecter = rank;
    wanted = outputs;
  }

  std::unique_ptr<NodeCall> call_on(const GroupLayout& layout, std::uint64_t number) {
    auto call = std::make_unique<NodeCall>();
    call->number = number;
    call->signature = signature;
    for (const Rank rank : layout.own_ranks()) {
      call->buffers.push_back({.shape = shapes[index(rank)],
                               .in = {reinterpret_cast<std::byte*>(inputs[index(rank)].data())},
                               .out = {reinterpret_cast<std::byte*>(outputs[index(rank)].data())}});
      if (rank == rejecter) {
        call->summary.add(StatusError(HUDDLE_ERROR_ARGUMENT, "refused", static_cast<int>(rank)));
      } else {
        call->summary.add(rank, signature);
      }
    }
    return call;
  }

  using Words64 = std::vector<std::uint64_t>;
  shm::Signature signature;
  std::optional<Rank> rejecter;
  std::vector<shm::Shape> shapes;
  std::vector<Words> inputs;
  std::vector<Words> outputs;
  std::vector<Words> wanted;
};

class World {
 public:
  /// Each pair of nodes gets this many connections, and each node a window of its own.
  World(Random& random, const Placement& placement, std::uint8_t connections = 1) {
    for (int node = 0; node < placement.nodes(); ++node) {
      const std::chrono::milliseconds round_trip(random() % 2 == 0 ? 0 : random() % 20);
      nodes.emplace_back(placement, Node{node}, random, pipes_, round_trip);
      for (int other = 0; other < node; ++other) {
        for (std::uint8_t ordinal = 0; ordinal < connections; ++ordinal) {
          reset(Node{node}, Node{other}, ordinal);
        }
      }
    }
  }

  /// Replaces a connection between two nodes. Whatever was under way on it is lost.
  void reset(Node one, Node other, std::uint8_t ordinal) {
    for (const auto& [from, to] : {std::pair(one, other), std::pair(other, one)}) {
      pipes_[{from, to, ordinal}] = {};
      nodes[index(from)].connect(to, ordinal);
    }
  }

 private:
  SimulatedNode::Pipes pipes_;

 public:
  std::deque<SimulatedNode> nodes;
};

Placement random_placement(Random& random) {
  const auto nodes = 1 + random() % 7;
  std::vector<Node> of_rank(nodes + random() % 4);
  for (std::size_t rank = 0; rank < of_rank.size(); ++rank) {
    of_rank[rank] = static_cast<Node>(rank < nodes ? rank : random() % nodes);
  }
  std::shuffle(of_rank.begin(), of_rank.end(), random);
  return Placement(of_rank);
}

std::deque<Trial> random_trials(Random& random, const Placement& placement, bool with_a_large_one) {
  std::deque<Trial> trials;
  for (int i = 0; i < 10; ++i) {
    const auto collective =
        static_cast<Collective>(random() % static_cast<int>(Collective::kSparseAllreduce));
    std::uint64_t count = random() % std::array{3, 40, 30'000}[random() % 3];
    if (with_a_large_one && i == 4) {
      // This makes twelve slices or more, so that a sender has to wait for credit.
      count = GroupLayout{placement}.slot_bytes() * 3 /
                  (traits(collective).has_blocks() ? placement.ranks() : 1) +
              1;
    }
    trials.emplace_back(random, placement.ranks(), collective,
                        collective == Collective::kBarrier ? 0 : count);
    if (random() % 8 == 0) trials.back().reject(static_cast<Rank>(random() % placement.ranks()));
  }
  return trials;
}

void run_seed(unsigned seed) {
  SCOPED_TRACE(testing::Message() << "seed " << seed);
  Random random(seed);
  const Placement placement = random_placement(random);
  std::deque<Trial> trials = random_trials(random, placement, seed % 20 == 0);
  const auto connections = static_cast<std::uint8_t>(1 + random() % 4);
  World world(random, placement, connections);
  std::vector<std::size_t> submitted(world.nodes.size());
  std::vector<std::size_t> finished(world.nodes.size());
  // One node is slow, so that the others run as far ahead as they can.
  const std::size_t slow = random() % world.nodes.size();

  for (int turn = 0; *std::min_element(finished.begin(), finished.end()) < trials.size(); ++turn) {
    ASSERT_LT(turn, 20'000'000) << "deadlock";
    const std::size_t i = random() % world.nodes.size();
    if (i == slow && random() % 4 != 0) continue;
    SimulatedNode& node = world.nodes[i];
    const auto action = random() % 5;
    if (action == 0 && submitted[i] < trials.size()) {
      node.engine().submit(trials[submitted[i]].call_on(node.layout(), submitted[i]));
      ++submitted[i];
    }
    if (const std::size_t other = random() % world.nodes.size();
        other != i && random() % 400 == 0) {
      world.reset(static_cast<Node>(i), static_cast<Node>(other),
                  static_cast<std::uint8_t>(random() % connections));
    }
    if (action == 1) node.write();
    if (action == 2) node.read();
    if (action == 3) node.compute();
    if (action != 4) continue;

    node.engine().advance();
    while (const auto call = node.engine().take_finished()) {
      Trial& trial = trials[finished[i]];
      ASSERT_EQ(call->number, finished[i]++);
      ASSERT_GT(*std::min_element(submitted.begin(), submitted.end()), call->number)
          << "a node had not called";
      ASSERT_EQ(call->summary.is_rejected(), trial.rejecter.has_value());
      for (const Rank rank : node.layout().own_ranks()) {
        ASSERT_TRUE(trial.outputs[index(rank)] == trial.wanted[index(rank)])
            << name(trial.signature.collective) << " by "
            << shm::name(trial.signature.choice.algorithm);
        // The rank may now reuse its buffers, so free them. No other node's result may depend on
        // them any more.
        for (Words* buffer : {&trial.inputs[index(rank)], &trial.outputs[index(rank)]})
          *buffer = Words();
      }
    }
  }
}

using Seeds = testing::TestWithParam<unsigned>;
INSTANTIATE_TEST_SUITE_P(From, Seeds, testing::Range(0U, 600U, 100U));

TEST_P(Seeds, EveryCallEndsRightUnderShortWritesDelaysAndResets) {
  for (unsigned seed = GetParam(); seed < GetParam() + 100 && !HasFailure(); ++seed) run_seed(seed);
}

/// Node 0 freezes with its frames queued. When it resumes, it writes those frames, but its engine
/// never runs again. Returns whether node 1 finishes the call, which it must do with the right sum.
bool finishes_after_a_freeze(std::uint64_t count, bool is_refilled) {
  Random random(1);
  Trial trial(random, 2, Collective::kAllreduce, count);
  trial.signature.choice = {HUDDLE_ALGORITHM_RECURSIVE_DOUBLING};
  World world(random, Placement({Node{0}, Node{1}}));
  for (SimulatedNode& node : world.nodes) {
    node.engine().submit(trial.call_on(node.layout(), 0));
    node.engine().advance();
  }
  if (is_refilled) {
    world.nodes[0].abort_rank();
    std::fill(trial.inputs[0].begin(), trial.inputs[0].end(), 1000);
  }
  for (int turn = 0; turn < 1000; ++turn) {
    for (SimulatedNode& node : world.nodes) {
      node.write();
      node.read();
    }
    world.nodes[1].compute();
    world.nodes[1].engine().advance();
    if (world.nodes[1].engine().take_finished() == nullptr) continue;
    EXPECT_EQ(trial.outputs[1], trial.wanted[1]);
    return true;
  }
  return false;
}

TEST(RefilledBuffer, NeverBecomesPartOfAnotherNodesResult) {
  // A small payload has been copied by then, and a large one leaves straight from the buffer.
  EXPECT_TRUE(finishes_after_a_freeze(100, /*is_refilled=*/true));
  EXPECT_TRUE(finishes_after_a_freeze(60'000, /*is_refilled=*/false));
  EXPECT_FALSE(finishes_after_a_freeze(60'000, /*is_refilled=*/true));
}

}  // namespace
}  // namespace huddle::daemon
