// Groups in which one node's daemon plans differently from the others'.
#include "tests/harness/tensor.h"

namespace huddle::harness {
namespace {

/// Adds a node that runs mismatched_daemon.cc. The launcher drops the path of the usual huddled
/// from the command line, and runs that program instead.
void add_mismatched_daemon(Nodes& nodes, const std::string& difference) {
  nodes.add({}, {"env", "DIFFERENCE=" + difference, "sh", "-c", R"(shift; exec "$0" "$@")",
                 MISMATCHED_HUDDLED});
}

/// Expects a sum to fail on every rank without changing its buffer, and the group to stay failed.
void expect_sum_refused(Nodes& nodes, const Placement& placement, std::size_t count, int culprit,
                        const std::string& words) {
  Job(nodes, placement, [&](Self& self) {
    Words tensor(alternating(self.rank), count);
    tensor.fill(input_of(self.rank));
    expect_failure(sum_in_place(self.group, tensor), HUDDLE_ERROR_MISMATCH, culprit, words);
    EXPECT_TRUE(tensor.holds(input_of(self.rank)));
    EXPECT_EQ(huddle_barrier(self.group, nullptr, nullptr), HUDDLE_ERROR_MISMATCH);
  }).finish();
}

TEST(Choices, ADifferentAlgorithmFailsTheCallOnEveryRank) {
  Nodes nodes(1);
  add_mismatched_daemon(nodes, "algorithm");
  expect_sum_refused(nodes, {0, 0, 1, 1}, 100, 2,
                     "rank 2's daemon chose algorithm bcube with base 3, but rank 0's chose "
                     "algorithm recursive_doubling");
  expect_sum_refused(nodes, {1, 0, 1, 0}, 3'000'000, 1,
                     "rank 1's daemon chose algorithm ring_chunked, but rank 0's chose algorithm "
                     "bcube with base 3");
}

TEST(Choices, DifferentSlicesFailTheCallOnEveryRank) {
  Nodes nodes(1);
  add_mismatched_daemon(nodes, "slices");
  for (const std::size_t count : {100, 3'000'000}) {
    expect_sum_refused(nodes, {0, 0, 1, 1}, count, 2,
                       "rank 2's daemon chose slices of 65536 elements, but rank 0's chose slices "
                       "of 131072 elements");
  }
}

TEST(Choices, ADifferentWidthOfPartialsFailsTheCallOnEveryRank) {
  Nodes nodes(1);
  add_mismatched_daemon(nodes, "partials");
  expect_sum_refused(
      nodes, {0, 1}, 100, 1,
      "rank 1's daemon chose partials of 8 bytes, but rank 0's chose partials of 4 bytes");
}

TEST(Choices, OneOddNodeAmongThreeIsFoundWhereverItStands) {
  Nodes nodes(2);
  add_mismatched_daemon(nodes, "algorithm");
  expect_sum_refused(nodes, {0, 1, 2}, 100, 2, "rank 2's daemon chose algorithm bcube");
  expect_sum_refused(nodes, {0, 2, 1}, 100, 1, "rank 1's daemon chose algorithm bcube");
  expect_sum_refused(nodes, {2, 0, 1}, 100, 1, "but rank 0's chose algorithm bcube");
}

TEST(Choices, CallsThatTheNodesPlanAlikeWorkAndARanksMistakeComesFirst) {
  Nodes nodes(1);
  add_mismatched_daemon(nodes, "algorithm");
  Milestone summed;
  Job(nodes, {0, 0, 1, 1}, [&](Self& self) {
    Words tensor(Memory::kShared, 100);
    tensor.fill(input_of(self.rank));
    huddle_call_options options = HUDDLE_CALL_OPTIONS_INIT;
    if (self.rank == 3) options.mistake = "nonsense";
    expect_failure(sum_in_place(self.group, tensor, &options), HUDDLE_ERROR_ARGUMENT, 3,
                   "nonsense");

    options = HUDDLE_CALL_OPTIONS_INIT;
    options.algorithm = HUDDLE_ALGORITHM_RING;
    ASSERT_OK(sum_in_place(self.group, tensor, &options));
    EXPECT_TRUE(tensor.holds(sum_of(self.size)));
    // Wait for all ranks, because the next call fails the group, and with it any call that another
    // node has yet to finish.
    summed.reach();
    summed.await(self.size);

    const Words uneven(Memory::kShared, self.rank < 2 ? 100 : 101);
    expect_failure(sum_in_place(self.group, uneven), HUDDLE_ERROR_MISMATCH, 2, "passed 101 x");
  }).finish();
}

}  // namespace
}  // namespace huddle::harness
