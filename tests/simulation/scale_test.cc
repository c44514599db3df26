// HUDDLE_NODES=N sets the size of the larger job, whose test prints what each step has cost.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <bit>
#include <cstdlib>
#include <iostream>
#include <set>

#include "tests/simulation/large_job.h"

namespace huddle::simulation {
namespace {

using namespace std::chrono_literals;
using ::testing::HasSubstr;
using Kind = shm::P2pSubmit::Kind;
using P2pOutcome = shm::P2pEvent::Kind;

std::size_t larger_size() {
  const char* text = std::getenv("HUDDLE_NODES");
  return text != nullptr ? std::stoull(text) : 512;
}

/// Holds the busiest node to so many new connections and messages for each doubling of the job.
void expect_cost(LargeJob& job, const char* step, std::size_t connections, std::size_t messages) {
  const std::size_t doublings = std::bit_width(job.size() - 1);
  const Port::Counts most = job.take_counts();
  std::cout << job.size() << " nodes, " << step << ": at most " << most.connections
            << " new connections, " << most.most_connections << " in all, " << most.sent
            << " messages sent and " << most.received << " received\n";
  EXPECT_LE(most.connections, connections * doublings) << step;
  EXPECT_LE(std::max(most.sent, most.received), messages * doublings) << step;
}

bool has_failed(const LargeJob& job, std::size_t rank) {
  return job.member(rank).completion_queue().group_failed.load() != 0;
}

std::optional<Duration> await_failure(LargeJob& job, Duration limit) {
  return job.run_until([&](std::size_t rank) { return has_failed(job, rank); }, limit);
}

void expect_all_to_blame(const LargeJob& job, std::size_t culprit, const char* words) {
  for (std::size_t rank = 0; rank < job.size(); ++rank) {
    if (!job.remains(rank)) continue;
    const StatusError error = job.member(rank).completion_queue().group_error.get();
    ASSERT_EQ(error.culprit, static_cast<int>(culprit)) << error.message;
    ASSERT_THAT(error.message, HasSubstr(words));
  }
}

/// Runs a send from one rank to another, and returns whether both ends succeeded.
bool pass_message(LargeJob& job, std::size_t from, std::size_t to) {
  job.post_p2p(from, Kind::kSend, static_cast<int>(to));
  job.post_p2p(to, Kind::kReceive, static_cast<int>(from));
  const auto is_done = [&](std::size_t rank) {
    return (rank != from && rank != to) || job.p2p_outcome(rank) == P2pOutcome::kDone;
  };
  return job.run_until(is_done, 5s).has_value();
}

void join_reduce_lose_a_node_and_shrink(std::size_t nodes) {
  LargeJob job(nodes);
  ASSERT_TRUE(job.join());
  std::cout << "an attach took at most " << job.longest_attach() / 1us << " us\n";
  expect_cost(job, "join", 2, 8);
  ASSERT_TRUE(job.sum(1) && job.sum(4096));
  expect_cost(job, "two calls", 0, 0);

  const std::size_t victim = nodes / 3;
  job.kill_daemon(victim);
  const std::optional<Duration> spread = await_failure(job, 1s);
  ASSERT_TRUE(spread);
  std::cout << "the death reached all in " << *spread / 1ms << " ms\n";
  expect_all_to_blame(job, victim, "died");
  expect_cost(job, "death", 0, 5);

  ASSERT_TRUE(job.shrink());
  ASSERT_TRUE(job.sum(100));
  expect_cost(job, "shrink", 2, 24);
}

TEST(LargeJobs, SixtyFourNodesJoinReduceLoseOneAndShrink) {
  join_reduce_lose_a_node_and_shrink(64);
}

TEST(LargeJobs, TheCostForEachNodeGrowsWithTheLogarithmOfTheirNumber) {
  join_reduce_lose_a_node_and_shrink(larger_size());
}

TEST(LargeJobs, ANodeThatLosesAllOfItsNeighboursIsStillAmongTheSurvivors) {
  LargeJob job(100);
  ASSERT_TRUE(job.join());
  // Node 0, the root of every tree, is one of them.
  constexpr std::size_t kLonely = 32;
  for (std::size_t step = 1; step < job.size(); step *= 2) {
    job.kill_daemon((kLonely + step) % job.size());
    job.kill_daemon((kLonely + job.size() - step) % job.size());
  }
  ASSERT_TRUE(await_failure(job, 1s));
  EXPECT_TRUE(job.shrink() && job.sum(10));
}

TEST(LargeJobs, AShrinkGoesOnWithoutAFrozenBlockOfNodes) {
  LargeJob job(64);
  ASSERT_TRUE(job.join());
  for (std::size_t rank = 0; rank < 24; ++rank) job.freeze_daemon(rank);
  EXPECT_TRUE(job.shrink() && job.sum(10));
}

TEST(LargeJobs, ATimeoutNamesTheAbsentRankAtLittleCost) {
  LargeJob job(256);
  ASSERT_TRUE(job.join());
  job.take_counts();
  constexpr std::size_t kAbsent = 171;
  for (std::size_t rank = 0; rank < job.size(); ++rank) {
    if (rank != kAbsent) job.post_sum(rank, 1, /*timeout_ms=*/1500);
  }
  ASSERT_TRUE(await_failure(job, 3s));
  expect_all_to_blame(job, kAbsent, "has not called it");
  expect_cost(job, "timeout", 0, 40);
}

TEST(LargeJobs, ATimeoutNamesAFrozenNodeAndNotThoseBehindIt) {
  LargeJob job(64);
  ASSERT_TRUE(job.join());
  constexpr std::size_t kFrozen = 32;
  job.freeze_daemon(kFrozen);
  job.post_sum(0, 1, /*timeout_ms=*/1500);
  ASSERT_TRUE(await_failure(job, 4s));
  expect_all_to_blame(job, kFrozen, ") has a daemon that does not answer");
}

TEST(LargeJobs, ATimeoutDoesNotBlameANodeWhoseNeighboursAreAllFrozen) {
  for (const std::size_t caller : {0, 5}) {
    LargeJob job(16);
    ASSERT_TRUE(job.join());
    for (const std::size_t rank : {1, 2, 4, 8, 12, 14, 15}) job.freeze_daemon(rank);
    job.post_sum(caller, 1, /*timeout_ms=*/1500);
    ASSERT_TRUE(await_failure(job, 4s));
    expect_all_to_blame(job, 1, "and 4 more ranks have no daemon that answers");
  }
}

TEST(LargeJobs, WhenAllLeaveNoNodeMakesAConnection) {
  LargeJob job(256);
  ASSERT_TRUE(job.join());
  job.take_counts();
  for (std::size_t rank = 0; rank < job.size(); ++rank) {
    job.leave(rank, /*kills_daemon=*/false);
    if (rank % 4 == 0) job.run_for(1ms);
  }
  job.run_for(2s);
  expect_cost(job, "leaving", 0, 25);
  for (std::size_t rank = 0; rank < job.size(); ++rank) ASSERT_TRUE(job.node(rank).groups.empty());
}

class LastRanks : public ::testing::TestWithParam<bool> {};

TEST_P(LastRanks, GoOnSendingToEachOtherAndLearnThatTheRestHaveLeft) {
  LargeJob job(64);
  ASSERT_TRUE(job.join() && job.sum(1));
  const std::set<std::size_t> last{3, 30};
  for (std::size_t rank = 0; rank < job.size(); ++rank) {
    if (!last.contains(rank)) job.leave(rank, /*kills_daemon=*/GetParam());
  }
  job.run_for(3s);
  ASSERT_TRUE(pass_message(job, 3, 30));
  job.post_p2p(3, Kind::kReceive, 45);
  job.post_p2p(30, Kind::kSend, 9);
  EXPECT_TRUE(job.run_until(
      [&](std::size_t it) { return job.p2p_outcome(it) == P2pOutcome::kPeerLeft; }, 3s));
  job.run_for(20s);
  EXPECT_FALSE(has_failed(job, 3) || has_failed(job, 30));
  EXPECT_TRUE(pass_message(job, 30, 3));
}

INSTANTIATE_TEST_SUITE_P(LargeJobs, LastRanks, ::testing::Bool(), [](const auto& it) {
  return it.param ? "WithTheOtherDaemonsKilled" : "WithTheOtherDaemonsRunning";
});

TEST(LargeJobs, AFewRanksShrinkTheGroupAfterMostHaveLeft) {
  LargeJob job(64);
  ASSERT_TRUE(job.join() && job.sum(1));
  for (std::size_t rank = 0; rank < job.size(); ++rank) {
    if (rank % 21 != 5) job.leave(rank, /*kills_daemon=*/false);
  }
  job.run_for(3s);
  EXPECT_TRUE(job.shrink() && job.sum(10));
}

TEST(LargeJobs, AnIdlePeerIsForgottenAndMetAgain) {
  LargeJob job(16);
  ASSERT_TRUE(job.join());
  const std::size_t neighbours = job.node(0).port.connections();
  ASSERT_TRUE(pass_message(job, 0, 5));
  ASSERT_EQ(job.node(0).port.connections(), neighbours + 1);
  ASSERT_TRUE(
      job.run_until([&](auto it) { return job.node(it).port.connections() == neighbours; }, 100s));
  EXPECT_TRUE(pass_message(job, 5, 0) && pass_message(job, 0, 5) && job.sum(10));

  for (std::size_t rank = 0; rank < job.size(); ++rank) job.leave(rank, /*kills_daemon=*/false);
  job.run_for(70s);
  for (std::size_t rank = 0; rank < job.size(); ++rank)
    EXPECT_EQ(job.node(rank).port.connections(), 0U);
}

TEST(LargeJobs, AFirstContactOutlastsABlip) {
  for (const Duration length : {11s, 25s}) {
    LargeJob job(8);
    ASSERT_TRUE(job.join());
    job.network().set_cut(0, 5, true);
    job.post_p2p(0, Kind::kSend, 5);
    job.post_p2p(5, Kind::kReceive, 0);
    job.run_for(length);
    // Node 5 takes the connection, and is then slow to answer.
    job.freeze_daemon(5);
    job.network().set_cut(0, 5, false);
    job.run_for(2500ms);
    job.freeze_daemon(5, false);
    ASSERT_TRUE(job.run_until(
        [&](auto it) { return it != 5 || job.p2p_outcome(5) == P2pOutcome::kDone; }, 3s));
    ASSERT_TRUE(job.sum(10));
  }
}

}  // namespace
}  // namespace huddle::simulation
