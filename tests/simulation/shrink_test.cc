// Orders of events in a shrink that random schedules reach too rarely.
#include <gtest/gtest.h>

#include <deque>

#include "tests/simulation/member.h"
#include "tests/simulation/virtual_time.h"

namespace huddle::simulation {
namespace {

/// Three nodes with one rank each, which have begun to join.
class ThreeNodes {
 public:
  static constexpr std::int64_t kTimeoutMs = 6000;

  ThreeNodes() {
    shm::Roster roster{.secret = Token::random()};
    for (int i = 0; i < 3; ++i) roster.add(nodes_.emplace_back(network, i).info, i, 0);
    for (std::size_t i = 0; i < 3; ++i) {
      ranks.emplace_back(nullptr).attach(nodes_[i], account_,
                                         {roster, static_cast<shm::Rank>(i), kTimeoutMs});
    }
  }

  /// Runs the nodes, in turn, until the condition holds or so many milliseconds have passed.
  bool run(
      int milliseconds, const std::function<bool()>& is_reached = [] { return false; }) {
    for (; milliseconds > 0; --milliseconds) {
      for (Node& node : nodes_) {
        for (int phase = 0; phase < Node::kPhases; ++phase) node.step();
        if (is_reached()) return true;
      }
      advance_clock(std::chrono::milliseconds(1));
    }
    return false;
  }

  const SimulatedMember& shrink(std::size_t rank) {
    SimulatedMember& survivor = ranks.emplace_back(nullptr);
    survivor.shrink(nodes_[rank], account_,
                    {ranks[rank].segment_info.group, static_cast<shm::Rank>(rank), kTimeoutMs});
    return survivor;
  }

  Network network;
  std::deque<SimulatedMember> ranks;

 private:
  daemon::Account account_{0, {}};
  std::deque<Node> nodes_;
};

TEST(Simulation, ANodeThatHearsOfAShrinkBeforeTheEndOfItsJoinIsNotLeftOut) {
  for (std::uint64_t seed = 0; seed < 10; ++seed) {
    SCOPED_TRACE(seed);
    start_simulation(seed);
    ThreeNodes job;
    // Node 0's message to start is slow to reach node 2.
    ASSERT_TRUE(job.run(1000, [&] { return job.ranks[0].has_joined; }));
    job.network.set_cut(0, 2, true);
    ASSERT_TRUE(job.run(1000, [&] { return job.ranks[1].has_joined; }));
    // With a send pending, node 1 waits before it passes a failure on, but it votes at once.
    job.ranks[1].post(shm::P2pSubmit{.kind = shm::P2pSubmit::Kind::kSend,
                                     .id = 1,
                                     .peer = 0,
                                     .dtype = HUDDLE_UINT8,
                                     .timeout_ms = ThreeNodes::kTimeoutMs});
    job.run(10);
    const SimulatedMember& first = job.shrink(0);
    job.run(300);
    job.network.set_cut(0, 2, false);
    job.shrink(1);
    job.shrink(2);

    ASSERT_TRUE(job.run(10'000, [&] { return first.shrunk.has_value(); }));
    EXPECT_EQ(first.shrunk->survivors.size(), 3U);
  }
  return_to_real_time();
}

}  // namespace
}  // namespace huddle::simulation
