// Each test breaks plans that the checker accepts, and expects it to name that fault.
#include <algorithm>
#include <optional>
#include <utility>

#include <gtest/gtest.h>

#include "tests/daemon/algorithms/checker.h"

namespace huddle::daemon {
namespace {

using shm::Collective;

constexpr Span kInput{Buffer::kInput, 0, 0, 0, 2};
constexpr Span kOutput{Buffer::kOutput, 0, 0, 0, 2};

class Checker : public testing::Test {
 protected:
  void start(Collective collective, huddle_algorithm algorithm, int nodes, int ranks_per_node) {
    scenario_ = {in_blocks(nodes, ranks_per_node), collective, {algorithm}};
    scenario_.counts.assign(scenario_.counts_needed(), 2);
    plans_ = scenario_.plans();
    ASSERT_EQ(fault(), std::nullopt);
  }

  /// Plans an allreduce on two nodes. Each node reduces its local ranks if it has several, then
  /// exchanges partials with the other, and then does the final reduction.
  void start_allreduce(int ranks_per_node) {
    start(Collective::kAllreduce, HUDDLE_ALGORITHM_RECURSIVE_DOUBLING, 2, ranks_per_node);
  }

  /// Plans a broadcast on two nodes. Node 0 sends and then copies. Node 1 receives into its first
  /// rank's output, and then copies that to its other ranks.
  void start_broadcast(int ranks_per_node) {
    start(Collective::kBroadcast, HUDDLE_ALGORITHM_CHAIN, 2, ranks_per_node);
  }

  std::vector<Round>& rounds(std::size_t node) { return plans_.at(node).rounds; }
  LocalStep& last_step(std::size_t node) { return rounds(node).back().local_steps.at(0); }
  Transfer& first_send(std::size_t node) { return rounds(node).at(0).sends.at(0); }
  Transfer& first_receive(std::size_t node) { return rounds(node).at(0).receives.at(0); }

  void append(std::size_t node, LocalStep step) {
    rounds(node).push_back({{}, {}, {std::move(step)}, true});
  }

  std::optional<Fault> fault() const {
    try {
      check(scenario_, plans_);
      return std::nullopt;
    } catch (const Violation& violation) {
      return violation.fault;
    }
  }

  Scenario scenario_{in_blocks(1, 1)};
  std::vector<Plan> plans_;
};

TEST_F(Checker, RejectsReadingAnInputThatOnlyTheRootHas) {
  start_broadcast(2);
  first_send(0).span.local_rank = 1;
  EXPECT_EQ(fault(), Fault::kMissingSide);
}

TEST_F(Checker, RejectsReadingAnotherRanksBlockFromAnInputOfOne) {
  start(Collective::kGather, HUDDLE_ALGORITHM_DIRECT, 2, 1);
  first_send(1).span.block = 0;
  EXPECT_EQ(fault(), Fault::kMissingSide);
}

TEST_F(Checker, RejectsReachingPastTheScratch) {
  start_allreduce(1);
  --plans_[0].scratch_count;
  EXPECT_EQ(fault(), Fault::kOutOfBounds);
}

TEST_F(Checker, RejectsReachingIntoTheNextBlock) {
  start(Collective::kGather, HUDDLE_ALGORITHM_DIRECT, 3, 1);
  first_receive(0).span.offset = 1;
  EXPECT_EQ(fault(), Fault::kOutOfBounds);
}

TEST_F(Checker, RejectsWritingAnInput) {
  start_broadcast(1);
  append(0, {LocalStep::Kind::kCopy, {kOutput}, {kInput}});
  EXPECT_EQ(fault(), Fault::kWritesInput);
}

TEST_F(Checker, RejectsWritingAnOutputBeforeTheComparison) {
  start_broadcast(1);
  rounds(1)[0].writes_output = false;
  EXPECT_EQ(fault(), Fault::kUndeclaredOutput);
}

TEST_F(Checker, RejectsAStepOnSpansOfDifferentLengths) {
  start_allreduce(1);
  last_step(0).sources[1].count = 1;
  EXPECT_EQ(fault(), Fault::kMalformedStep);
}

TEST_F(Checker, RejectsAFoldOfDataThatShouldOnlyMove) {
  start_broadcast(1);
  last_step(0).kind = LocalStep::Kind::kFold;
  EXPECT_EQ(fault(), Fault::kMalformedStep);
}

TEST_F(Checker, RejectsANodeThatSendsToItself) {
  start_broadcast(1);
  first_send(0).peer = Node{0};
  EXPECT_EQ(fault(), Fault::kMalformedStep);
}

TEST_F(Checker, RejectsFoldingLocalRanksOutOfOrder) {
  start_allreduce(2);
  std::vector<Span>& inputs = rounds(0)[0].local_steps[0].sources;
  std::swap(inputs[0], inputs[1]);
  EXPECT_EQ(fault(), Fault::kLocalRankOrder);
}

TEST_F(Checker, RejectsAnInputThatCannotStandForAPartial) {
  start_allreduce(1);
  scenario_.inputs_are_partials = false;
  EXPECT_EQ(fault(), Fault::kWrongForm);
}

TEST_F(Checker, RejectsCopyingAPartialIntoAnOutput) {
  start_allreduce(1);
  append(0, {LocalStep::Kind::kCopy, {first_receive(0).span}, {kOutput}});
  EXPECT_EQ(fault(), Fault::kWrongForm);
}

TEST_F(Checker, RejectsReceivingAPartialIntoAnOutput) {
  start_allreduce(1);
  first_receive(0).span = kOutput;
  rounds(0)[0].writes_output = true;
  EXPECT_EQ(fault(), Fault::kWrongForm);
}

TEST_F(Checker, RejectsFinishingTwice) {
  start_allreduce(1);
  append(0, {LocalStep::Kind::kFold, {kOutput}, {kOutput}});
  EXPECT_EQ(fault(), Fault::kFinishedTwice);
}

TEST_F(Checker, RejectsFoldingWhatIsStillBeingReceived) {
  start_allreduce(1);
  rounds(0)[1].receives = std::exchange(rounds(0)[0].receives, {});
  EXPECT_EQ(fault(), Fault::kRace);
}

TEST_F(Checker, RejectsARaceThatExistsOnlyInPlace) {
  start_allreduce(1);
  rounds(0)[1].sends = std::exchange(rounds(0)[0].sends, {});
  rounds(1)[1].receives = std::exchange(rounds(1)[0].receives, {});
  append(1, rounds(1)[1].local_steps.at(0));
  rounds(1)[1].local_steps.clear();
  EXPECT_EQ(fault(), std::nullopt);
  scenario_.in_place = true;
  EXPECT_EQ(fault(), Fault::kRace);
}

TEST_F(Checker, RejectsARaceOnARanksOwnBlockInPlace) {
  start(Collective::kAllgather, HUDDLE_ALGORITHM_RING, 2, 1);
  rounds(1)[0].local_steps = std::exchange(rounds(1)[1].local_steps, {});
  EXPECT_EQ(fault(), std::nullopt);
  scenario_.in_place = true;
  EXPECT_EQ(fault(), Fault::kRace);
}

TEST_F(Checker, RejectsACopyOntoPartOfItsOwnSource) {
  start_allreduce(2);
  const Span first{Buffer::kScratch, 0, 0, 0, 2};
  append(0, {LocalStep::Kind::kCopy, {first}, {first.part({1, 2})}});
  EXPECT_EQ(fault(), Fault::kRace);
}

TEST_F(Checker, RejectsAFrameOverTheLimit) {
  start_broadcast(1);
  scenario_.frame_count = 1;
  EXPECT_EQ(fault(), Fault::kLongFrame);
}

TEST_F(Checker, RejectsScratchForEveryNodesVector) {
  start(Collective::kAllreduce, HUDDLE_ALGORITHM_RING, 16, 1);
  plans_[0].scratch_count = 16 * scenario_.counts[0];
  EXPECT_EQ(fault(), Fault::kTooMuchScratch);
}

TEST_F(Checker, RejectsASendThatNobodyReceives) {
  start_broadcast(1);
  rounds(1).clear();
  EXPECT_EQ(fault(), Fault::kUnmatchedFrame);
}

TEST_F(Checker, RejectsAReceiveOfATagThatNobodySends) {
  start_broadcast(1);
  first_receive(1).tag = 1;
  EXPECT_EQ(fault(), Fault::kUnmatchedFrame);
}

TEST_F(Checker, RejectsAReceiveOfAnotherLength) {
  start_broadcast(1);
  first_receive(1).span.count = 1;
  EXPECT_EQ(fault(), Fault::kWrongLength);
}

TEST_F(Checker, RejectsNodesThatBothSendBeforeTheyReceive) {
  start_allreduce(1);
  for (Plan& plan : plans_) {
    Round sending;
    sending.sends = std::exchange(plan.rounds[0].sends, {});
    plan.rounds.insert(plan.rounds.begin(), sending);
  }
  EXPECT_EQ(fault(), Fault::kDeadlock);
}

TEST_F(Checker, RejectsSendingScratchBeforeItIsWritten) {
  start_allreduce(2);
  std::swap(rounds(0)[0], rounds(0)[1]);
  EXPECT_EQ(fault(), Fault::kUnwritten);
}

TEST_F(Checker, RejectsLeavingARankWithoutItsOutput) {
  start_broadcast(2);
  rounds(1).pop_back();
  EXPECT_EQ(fault(), Fault::kUnwritten);
}

TEST_F(Checker, RejectsReadingAnInputAfterOverwritingItInPlace) {
  start_allreduce(1);
  append(0, last_step(0));
  EXPECT_EQ(fault(), std::nullopt);
  scenario_.in_place = true;
  EXPECT_EQ(fault(), Fault::kOverwrittenInput);
}

TEST_F(Checker, RejectsBlocksThatChangePlaces) {
  start(Collective::kAlltoall, HUDDLE_ALGORITHM_DIRECT, 2, 2);
  scenario_.frame_count = 2;
  plans_ = scenario_.plans();
  std::vector<Transfer>& receives = rounds(0)[0].receives;
  std::swap(receives.front().tag, receives.back().tag);
  EXPECT_EQ(fault(), Fault::kMisplaced);
}

TEST_F(Checker, RejectsPackedBlocksThatChangePlaces) {
  start(Collective::kAlltoall, HUDDLE_ALGORITHM_DIRECT, 2, 2);
  std::vector<Span>& outputs = last_step(0).destinations;
  std::swap(outputs.front(), outputs.back());
  EXPECT_EQ(fault(), Fault::kMisplaced);
}

TEST_F(Checker, RejectsFoldingOneBlockIntoAnother) {
  start(Collective::kReduceScatter, HUDDLE_ALGORITHM_DIRECT, 2, 1);
  first_send(1).span.block = 1;
  EXPECT_EQ(fault(), Fault::kMisplaced);
}

TEST_F(Checker, RejectsSendingOnceForEachRank) {
  start_broadcast(2);
  rounds(0)[0].sends.push_back({Node{1}, 1, kInput});
  rounds(1)[0].receives.push_back({Node{0}, 1, last_step(1).destinations[0]});
  rounds(1).pop_back();
  EXPECT_EQ(fault(), Fault::kReceivedTwice);
}

TEST_F(Checker, RejectsALostContribution) {
  start_allreduce(2);
  last_step(0).sources.pop_back();
  EXPECT_EQ(fault(), Fault::kLostContribution);
}

TEST_F(Checker, RejectsARepeatedContribution) {
  start_allreduce(2);
  last_step(0).sources.push_back(last_step(0).sources.front());
  EXPECT_EQ(fault(), Fault::kRepeatedContribution);
}

TEST_F(Checker, RejectsAnInputLeftInPlaceOfItsResult) {
  start(Collective::kAllreduce, HUDDLE_ALGORITHM_RING, 1, 1);
  scenario_.in_place = true;
  rounds(0).clear();
  EXPECT_EQ(fault(), Fault::kUnfinished);
}

TEST_F(Checker, RejectsNodesThatFoldInDifferentOrders) {
  start_allreduce(1);
  std::swap(last_step(1).sources[0], last_step(1).sources[1]);
  EXPECT_EQ(fault(), Fault::kDifferentOrder);
}

TEST_F(Checker, RejectsAPlainRingThatFoldsOutOfNodeOrder) {
  start(Collective::kAllreduce, HUDDLE_ALGORITHM_RING, 2, 1);
  for (const std::size_t node : {0, 1})
    std::swap(last_step(node).sources[0], last_step(node).sources[1]);
  EXPECT_EQ(fault(), Fault::kNodeOrder);
}

TEST_F(Checker, RejectsANewSenderInALaterSlice) {
  start(Collective::kGather, HUDDLE_ALGORITHM_DIRECT, 3, 1);
  scenario_.counts[1] = 0;
  const Plan shorter = scenario_.plan(Node{0});
  EXPECT_NO_THROW(check_senders(Node{0}, plans_[0], shorter));
  EXPECT_THROW(check_senders(Node{0}, shorter, plans_[0]), Violation);
}

}  // namespace
}  // namespace huddle::daemon
