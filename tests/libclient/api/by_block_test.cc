// Tests of HUDDLE_CALL_IN_BY_BLOCK and HUDDLE_CALL_OUT_BY_BLOCK.
#include "tests/harness/sends.h"

namespace huddle::harness {
namespace {

using FourCounts = std::array<std::size_t, 4>;

huddle_call_options with_flags(std::uint32_t flags) {
  huddle_call_options options = HUDDLE_CALL_OPTIONS_INIT;
  options.flags = flags;
  return options;
}

const huddle_call_options kInByBlock = with_flags(HUDDLE_CALL_IN_BY_BLOCK);
const huddle_call_options kOutByBlock = with_flags(HUDDLE_CALL_OUT_BY_BLOCK);
const huddle_call_options kBothByBlock =
    with_flags(HUDDLE_CALL_IN_BY_BLOCK | HUDDLE_CALL_OUT_BY_BLOCK);

/// A tensor for each rank, of both kinds of memory. Each starts as this rank's input, salted with
/// the number of its block. An empty one has the address NULL.
struct BlockList {
  BlockList(const Self& self, const FourCounts& counts) {
    for (std::uint32_t block = 0; block < counts.size(); ++block) {
      tensors.push_back(
          filled(alternating(static_cast<int>(block)), counts[block], self.rank, block));
      addresses.push_back(counts[block] != 0 ? tensors.back().data() : nullptr);
    }
  }

  /// Expects block r to hold rank r's input with this salt.
  void expect_one_from_each(std::uint32_t salt) const {
    for (int rank = 0; rank < 4; ++rank) {
      EXPECT_TRUE(tensors[static_cast<std::size_t>(rank)].holds(input_of(rank, salt))) << rank;
    }
  }

  std::vector<Words> tensors;
  std::vector<void*> addresses;
};

using ByBlock = testing::TestWithParam<Placement>;
INSTANTIATE_TEST_SUITE_P(Nodes, ByBlock, kTypicalPlacements, placement_name);

TEST_P(ByBlock, EveryCollectiveWithBlocksTakesTheirAddresses) {
  run(GetParam(), [](Self& self) {
    constexpr huddle_dtype kType = HUDDLE_UINT32;
    huddle_group* group = self.group;
    const auto own = static_cast<std::uint32_t>(self.rank);
    for (const std::size_t n : {0, 1, 1000, 300'001}) {
      for (const bool even : {true, false}) {
        SCOPED_TRACE(concat(n, even ? " even" : " uneven"));
        const FourCounts counts = even ? FourCounts{n, n, n, n} : FourCounts{n, 0, n / 2, 2 * n};
        const std::size_t* v = counts.data();
        const Words mine = filled(Memory::kPrivate, counts[own], self.rank, 9);
        const Words result(Memory::kPrivate, counts[own]);

        BlockList all(self, counts);
        ASSERT_OK(even ? huddle_allgather(group, mine.data(), all.addresses.data(), n, kType,
                                          &kOutByBlock, nullptr)
                       : huddle_allgatherv(group, mine.data(), all.addresses.data(), v, kType,
                                           &kOutByBlock, nullptr));
        all.expect_one_from_each(9);

        all = BlockList(self, counts);
        void* on_root = self.rank == 2 ? all.addresses.data() : nullptr;
        ASSERT_OK(
            even ? huddle_scatter(group, on_root, result.data(), n, kType, 2, &kInByBlock, nullptr)
                 : huddle_scatterv(group, on_root, result.data(), v, kType, 2, &kInByBlock,
                                   nullptr));
        EXPECT_TRUE(result.holds(input_of(2, own)));

        ASSERT_OK(even ? huddle_reduce_scatter(group, all.addresses.data(), result.data(), n, kType,
                                               HUDDLE_SUM, &kInByBlock, nullptr)
                       : huddle_reduce_scatterv(group, all.addresses.data(), result.data(), v,
                                                kType, HUDDLE_SUM, &kInByBlock, nullptr));
        EXPECT_TRUE(result.holds(sum_of(self.size, own)));

        FourCounts received;
        received.fill(counts[own]);
        BlockList out(self, received);
        ASSERT_OK(even ? huddle_alltoall(group, all.addresses.data(), out.addresses.data(), n,
                                         kType, &kBothByBlock, nullptr)
                       : huddle_alltoallv(group, all.addresses.data(), out.addresses.data(), v,
                                          received.data(), kType, &kBothByBlock, nullptr));
        out.expect_one_from_each(own);

        ASSERT_OK(
            even ? huddle_gather(group, mine.data(), on_root, n, kType, 2, &kOutByBlock, nullptr)
                 : huddle_gatherv(group, mine.data(), on_root, v, kType, 2, &kOutByBlock, nullptr));
        if (self.rank == 2) all.expect_one_from_each(9);
      }
    }
  });
}

TEST_P(ByBlock, RanksMayDifferInUsingItAndMayChangeTheArrayAtOnce) {
  run(GetParam(), [](Self& self) {
    // The repeats of a small call take a shorter path, which must not keep the addresses.
    for (const std::size_t n : {2, 2, 2, 100'000, 100'000}) {
      const Words mine = filled(Memory::kPrivate, n, self.rank, 9);
      if (self.rank % 2 == 0) {
        const Words out(Memory::kPrivate, 4 * n);
        ASSERT_OK(huddle_allgather(self.group, mine.data(), out.data(), n, HUDDLE_UINT32, nullptr,
                                   nullptr));
        EXPECT_TRUE(
            out.holds([&](std::size_t i) { return input_of(static_cast<int>(i / n), 9)(i % n); }));
        continue;
      }
      BlockList out(self, {n, n, n, n});
      huddle_request* request = nullptr;
      ASSERT_OK(huddle_allgather(self.group, mine.data(), out.addresses.data(), n, HUDDLE_UINT32,
                                 &kOutByBlock, self.rank == 1 ? &request : nullptr));
      std::ranges::fill(out.addresses, nullptr);
      if (request != nullptr) finish(request);
      out.expect_one_from_each(9);
    }
  });
}

TEST(BadBlocks, AreRefusedOnEveryRankAndHarmNothing) {
  run({0, 0}, [](Self& self) {
    const Words data = filled(Memory::kPrivate, 40, self.rank, 0);
    std::array<void*, 2> good{data.data(), data.data() + 10};
    std::array<void*, 2> overlapping{data.data(), data.data() + 9};
    std::array<void*, 2> missing{data.data(), nullptr};
    const auto expect_refused = [&](const void* in, void* out, const huddle_call_options& options,
                                    const char* why) {
      expect_failure(self.rank == 1 ? huddle_allgather(self.group, in, out, 10, HUDDLE_UINT32,
                                                       &options, nullptr)
                                    : huddle_allgather(self.group, data.data() + 30, good.data(),
                                                       10, HUDDLE_UINT32, &kOutByBlock, nullptr),
                     HUDDLE_ERROR_ARGUMENT, 1, why);
    };
    expect_refused(data.data() + 30, overlapping.data(), kOutByBlock,
                   "blocks 0 and 1, which overlap");
    expect_refused(data.data() + 5, good.data(), kOutByBlock, "blocks . and ., which overlap");
    expect_refused(data.data() + 30, missing.data(), kOutByBlock, "NULL as an output");
    expect_refused(data.data() + 30, nullptr, kOutByBlock, "NULL as the addresses of an output");
    expect_refused(good.data(), good.data(), kBothByBlock,
                   "that of allgather has no block for each rank");

    expect_failure(huddle_allreduce(self.group, good.data(), data.data(), 10, HUDDLE_UINT32,
                                    HUDDLE_SUM, &kInByBlock, nullptr),
                   HUDDLE_ERROR_ARGUMENT, self.rank, "allreduce has no blocks");
    const huddle_tensor tensor{data.data() + 30, good.data(), 10};
    expect_failure(
        huddle_allgather_coalesced(self.group, &tensor, 1, HUDDLE_UINT32, &kOutByBlock, nullptr),
        HUDDLE_ERROR_ARGUMENT, self.rank, "which no coalesced form takes");
    expect_failure(send(self, data, 1 - self.rank, 0, nullptr, &kInByBlock), HUDDLE_ERROR_ARGUMENT,
                   self.rank, "a send or a receive has no blocks");
    EXPECT_TRUE(data.holds(input_of(self.rank)));
    expect_working_sum(self);
  });
}

}  // namespace
}  // namespace huddle::harness
