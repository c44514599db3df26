#include "tests/harness/tensor.h"

namespace huddle::harness {
namespace {

Self split(const Self& parent, int color, int key) {
  Self part;
  EXPECT_OK(huddle_split(parent.group, color, key, nullptr, &part.group));
  return {huddle_rank(part.group), huddle_size(part.group), part.group};
}

TEST(Split, NeedsNoStoreAndRanksByKey) {
  for (const Placement& placement : {in_blocks(7, 1), in_blocks(7, 3), interleaved(7, 3)}) {
    run(placement, [](Self& self) {
      setenv("HUDDLE_STORE", "file:///dev/null/none", 1);
      setenv("HUDDLE_SOCKET", "/dev/null/none", 1);
      const Self half = split(self, self.rank == 6 ? -1 : self.rank % 2, -self.rank);
      expect_working_sum(self);
      EXPECT_OK(huddle_leave(std::exchange(self.group, nullptr)));
      if (self.rank == 6) {
        EXPECT_EQ(half.group, nullptr);
        return;
      }
      EXPECT_EQ(half.size, 3);
      EXPECT_EQ(half.rank, 2 - self.rank / 2);
      std::array<int, 3> members{};
      ASSERT_OK(huddle_allgather(half.group, &self.rank, members.data(), 1, HUDDLE_INT32, nullptr,
                                 nullptr));
      EXPECT_THAT(members,
                  testing::ElementsAre(4 + self.rank % 2, 2 + self.rank % 2, self.rank % 2));

      const Self part = split(half, half.rank / 2, 0);
      EXPECT_EQ(part.rank, half.rank % 2);
      expect_working_sum(part, 500'000);
      EXPECT_OK(huddle_leave(part.group));
      EXPECT_OK(huddle_leave(half.group));
    });
  }
}

TEST(Split, AFailureOfOnePartSparesTheOthersAndTheParent) {
  run(interleaved(4, 2), [](Self& self) {
    const Self part = split(self, self.rank / 2, 0);
    if (self.rank == 0) {
      EXPECT_OK(huddle_abort(part.group));
    } else if (self.rank == 1) {
      expect_failure(huddle_barrier(part.group, nullptr, nullptr), HUDDLE_ERROR_ABORTED, 0,
                     "in group \"world/0\"");
    }
    expect_working_sum(self);
    if (self.rank >= 2) expect_working_sum(part);
    EXPECT_OK(huddle_leave(part.group));
  });
}

TEST(Split, ARankThatDiesInTheMiddleOfOneIsNamedAsDead) {
  Nodes nodes(2);
  for (int round = 1; round <= 20; ++round) {
    Milestone splits;
    Job job(nodes, {0, 1, 0}, [&](Self& self) {
      huddle_group* part = nullptr;
      huddle_status status = HUDDLE_OK;
      while ((status = huddle_split(self.group, 0, 0, nullptr, &part)) == HUDDLE_OK) {
        splits.reach();
        EXPECT_OK(huddle_leave(part));
      }
      expect_failure(status, HUDDLE_ERROR_RANK_LOST, 1, "rank 1 .* died");
    });
    splits.await(round);
    job.kill(1);
  }
}

TEST(Split, DoesNotPairWithACallThatAnotherRankMakesMeanwhile) {
  for (const Placement& placement : {Placement{0, 0}, Placement{0, 1}}) {
    run(placement, [](Self& self) {
      // The allgather has as many bytes as the one within a split, so its size does not tell them
      // apart.
      std::array<char, 232> mine{};
      std::array<char, 2 * 232> all{};
      huddle_group* part = nullptr;
      EXPECT_EQ(self.rank == 0 ? huddle_split(self.group, 0, 0, nullptr, &part)
                               : huddle_allgather(self.group, mine.data(), all.data(), mine.size(),
                                                  HUDDLE_UINT8, nullptr, nullptr),
                HUDDLE_ERROR_MISMATCH);
    });
  }
}

TEST(Split, ABadArgumentFailsOnEveryRank) {
  run({0, 1, 1}, [](Self& self) {
    huddle_group* part = nullptr;
    const std::string name(self.rank == 1 ? 201 : 200, 'x');
    expect_failure(huddle_split(self.group, 0, 0, name.c_str(), &part), HUDDLE_ERROR_ARGUMENT, 1,
                   "^splitting group \"world\" failed: .*rank 1: the name has 201 bytes");
    EXPECT_EQ(part, nullptr);
    expect_working_sum(self);
  });
}

}  // namespace
}  // namespace huddle::harness
