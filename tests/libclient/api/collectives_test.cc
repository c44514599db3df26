#include <numeric>

#include "shm/collective/signature.h"
#include "tests/harness/tensor.h"

namespace huddle::harness {
namespace {

using shm::Collective;
using Counts = std::vector<std::size_t>;

constexpr huddle_dtype kWord = HUDDLE_UINT32;
constexpr std::uint32_t kGuard = 0xdeadbeef;

/// Describes one call, and computes what its result must be.
struct Case {
  Collective collective;
  huddle_algorithm algorithm = HUDDLE_ALGORITHM_AUTO;
  std::size_t count = 0;
  bool uneven = false;
  bool in_place = false;
  int root = 0;
  std::uint32_t salt = 0;

  /// The length of the block that goes from one rank to another.
  std::size_t block(int from, int to) const {
    if (!uneven) return count;
    const bool by_sender =
        collective == Collective::kAllgather || collective == Collective::kGather;
    const int which = collective == Collective::kAlltoall ? from * 3 + to : by_sender ? from : to;
    return std::array{count, std::size_t{0}, count / 3 + 1, std::size_t{1}}[(which + salt) % 4];
  }
  Counts sent(int from, int size) const {
    Counts counts;
    for (int to = 0; to < size; ++to) counts.push_back(block(from, to));
    return counts;
  }
  Counts received(int to, int size) const {
    Counts counts;
    for (int from = 0; from < size; ++from) counts.push_back(block(from, to));
    return counts;
  }
  static std::size_t before(const Counts& counts, int rank) {
    return std::accumulate(counts.begin(), counts.begin() + rank, std::size_t{0});
  }

  bool in_has_all() const { return traits(collective).in == shm::Side::kAllBlocks; }
  bool out_has_all() const { return traits(collective).out == shm::Side::kAllBlocks; }
  std::size_t in_count(const Self& self) const {
    if (traits(collective).root_in && self.rank != root) return 0;
    return in_has_all() ? before(sent(self.rank, self.size), self.size) : block(self.rank, 0);
  }

  std::vector<std::uint32_t> expected(const Self& self) const {
    const shm::Traits& kind = traits(collective);
    std::vector<std::uint32_t> out;
    if (kind.root_out && self.rank != root) return out;
    for (int from = 0; from < self.size; ++from) {
      if (kind.root_in && from != root) continue;
      const std::size_t start = in_has_all() ? before(sent(from, self.size), self.rank) : 0;
      const std::size_t place = kind.reduces ? 0 : out.size();
      out.resize(place + block(from, self.rank));
      for (std::size_t i = place; i < out.size(); ++i)
        out[i] += input_of(from, salt)(start + i - place);
    }
    return out;
  }

  huddle_status call(const Self& self, const void* in, void* out, huddle_request** request) const {
    huddle_call_options options = HUDDLE_CALL_OPTIONS_INIT;
    options.algorithm = algorithm;
    const Counts to = sent(self.rank, self.size);
    const Counts from = received(self.rank, self.size);
    const auto either = [&](auto plain, auto with_counts, const Counts& counts, auto... rest) {
      return uneven ? with_counts(self.group, in, out, counts.data(), kWord, rest..., &options,
                                  request)
                    : plain(self.group, in, out, count, kWord, rest..., &options, request);
    };
    switch (collective) {
      case Collective::kReduce:
        return huddle_reduce(self.group, in, out, count, kWord, HUDDLE_SUM, root, &options,
                             request);
      case Collective::kBroadcast:
        return huddle_broadcast(self.group, in, out, count, kWord, root, &options, request);
      case Collective::kAllgather:
        return either(huddle_allgather, huddle_allgatherv, from);
      case Collective::kGather:
        return either(huddle_gather, huddle_gatherv, from, root);
      case Collective::kScatter:
        return either(huddle_scatter, huddle_scatterv, to, root);
      case Collective::kReduceScatter:
        return either(huddle_reduce_scatter, huddle_reduce_scatterv, to, HUDDLE_SUM);
      default:
        return uneven ? huddle_alltoallv(self.group, in, out, to.data(), from.data(), kWord,
                                         &options, request)
                      : huddle_alltoall(self.group, in, out, count, kWord, &options, request);
    }
  }

  /// Makes the call and checks every buffer. `shift` moves the input by that many elements, so that
  /// an input and an output that are in place overlap in an unusual way.
  void check(const Self& self, std::size_t shift = 0) const {
    SCOPED_TRACE(concat(name(collective), uneven ? "v" : "", " by ", shm::name(algorithm), " of ",
                        count, in_place ? " in place" : "", ", root ", root, ", salt ", salt,
                        ", rank ", self.rank));
    const std::vector<std::uint32_t> wanted = expected(self);
    const std::size_t inputs = in_count(self);
    const int variety = self.rank + static_cast<int>(salt);
    const Words first(alternating(variety), inputs + wanted.size() + shift + 2, kGuard);
    const Words second(alternating(variety / 2), wanted.size() + 2, kGuard);
    std::uint32_t* in = first.data() + 1;
    std::uint32_t* out = in_place ? in : second.data() + 1;
    if (in_place && !wanted.empty() && inputs != 0 && in_has_all() != out_has_all()) {
      if (out_has_all()) in += before(received(self.rank, self.size), self.rank);
      if (in_has_all()) out += before(sent(self.rank, self.size), self.rank);
    }
    in += shift;
    for (std::size_t i = 0; i < inputs; ++i) in[i] = input_of(self.rank, salt)(i);
    std::vector<std::uint32_t> after(first.begin(), first.end());
    if (in_place) std::copy(wanted.begin(), wanted.end(), after.begin() + (out - first.data()));

    huddle_request* request = nullptr;
    ASSERT_OK(call(self, inputs != 0 ? in : nullptr, wanted.empty() ? nullptr : out,
                   variety % 3 == 0 ? &request : nullptr));
    if (request != nullptr) finish(request);
    EXPECT_TRUE(first.holds([&](std::size_t i) { return after[i]; }));
    EXPECT_TRUE(second.holds([&](std::size_t i) {
      return in_place || i == 0 || i > wanted.size() ? kGuard : wanted[i - 1];
    }));
  }
};

constexpr Collective kCollectives[] = {
    Collective::kReduce,  Collective::kBroadcast,     Collective::kAllgather, Collective::kGather,
    Collective::kScatter, Collective::kReduceScatter, Collective::kAlltoall};

using Placed = testing::TestWithParam<Placement>;
INSTANTIATE_TEST_SUITE_P(Nodes, Placed,
                         testing::Values(Placement{0}, in_blocks(4, 1), in_blocks(2, 2),
                                         in_blocks(4, 2), interleaved(4, 2), in_blocks(7, 3),
                                         interleaved(7, 3), interleaved(5, 5),
                                         Placement{0, 1, 1, 2, 3, 1, 0}),
                         placement_name);

TEST_P(Placed, EveryCollectiveAndAlgorithmMatchesTheReference) {
  run(GetParam(), [](Self& self) {
    std::uint32_t salt = 0;
    for (const Collective collective : kCollectives) {
      const shm::Traits& kind = traits(collective);
      // The largest size has more slices than a sender's initial credit covers.
      const std::size_t large = kind.has_blocks() ? 650'011 : 3'000'017;
      for (const huddle_algorithm algorithm : kind.algorithms) {
        for (const std::size_t count : {std::size_t{0}, std::size_t{1}, std::size_t{1001}, large}) {
          for (int form = 0; form < (kind.has_blocks() ? 4 : 2); ++form) {
            if (count == large && (kSanitized || form == 1 || form == 2) && form != 0) continue;
            ++salt;
            Case{collective, algorithm,     count,
                 form >= 2,  form % 2 == 1, static_cast<int>(salt) % self.size,
                 salt}
                .check(self);
            if (testing::Test::HasFailure()) return;
          }
        }
      }
    }
  });
}

using Collectives = testing::TestWithParam<Placement>;
INSTANTIATE_TEST_SUITE_P(Nodes, Collectives, kTypicalPlacements, placement_name);

TEST_P(Collectives, BlocksMayOverlapInAnyWay) {
  run(GetParam(), [](Self& self) {
    for (const Collective collective : kCollectives) {
      if (!traits(collective).has_blocks()) continue;
      Case{.collective = collective, .count = 150'001, .in_place = true, .root = 1}.check(self, 0);
      Case{.collective = collective, .count = 150'001, .in_place = true, .root = 1}.check(self, 77);
    }
  });
}

TEST_P(Collectives, MovedBytesAreNotInterpreted) {
  run(GetParam(), [](Self& self) {
    for (const huddle_dtype dtype : {HUDDLE_BOOL, HUDDLE_FLOAT16, HUDDLE_FLOAT64}) {
      // These bits are a signalling NaN in both float types, and as bools they are neither 0 nor 1.
      constexpr std::uint64_t kOdd = 0xfff07c01fc027c03;
      std::uint64_t word = self.rank == 2 ? kOdd : 0;
      const std::size_t count = dtype == HUDDLE_BOOL ? 8 : dtype == HUDDLE_FLOAT16 ? 4 : 1;
      ASSERT_OK(huddle_broadcast(self.group, &word, &word, count, dtype, 2, nullptr, nullptr));
      EXPECT_EQ(word, kOdd);
    }
  });
}

TEST_P(Collectives, ReductionsToOneRankScaleAndDivideOnce) {
  run(GetParam(), [](Self& self) {
    huddle_call_options options = HUDDLE_CALL_OPTIONS_INIT;
    options.scale = self.rank;
    const Tensor<std::int8_t> in(alternating(self.rank), 4 * 300'000, 20);
    for (const auto& [op, result] :
         {std::pair{HUDDLE_AVG, 20}, std::pair{HUDDLE_PREMUL_SUM, 120}}) {
      const Tensor<std::int8_t> out(Memory::kShared, 300'000);
      const auto is_result = [value = result](std::size_t) { return value; };
      ASSERT_OK(huddle_reduce(self.group, in.data(), out.data(), out.size(), HUDDLE_INT8, op, 3,
                              &options, nullptr));
      EXPECT_TRUE(self.rank != 3 || out.holds(is_result));
      ASSERT_OK(huddle_reduce_scatter(self.group, in.data(), out.data(), out.size(), HUDDLE_INT8,
                                      op, &options, nullptr));
      EXPECT_TRUE(out.holds(is_result));
    }
  });
}

TEST_P(Collectives, CoalescedCallsGiveWhatSeparateOnesWouldAsOneOperation) {
  Nodes nodes(3);
  const auto body = [](Self& self) {
    const Counts counts{5, 0, 200'003, 1, 70'000, 0};
    const auto check = [&](Case each, const auto& call) {
      std::vector<Words> buffers;
      std::vector<huddle_tensor> tensors;
      std::vector<std::vector<std::uint32_t>> wanted;
      for (const std::size_t count : counts) {
        each.count = count;
        ++each.salt;
        wanted.push_back(each.expected(self));
        buffers.emplace_back(alternating(static_cast<int>(each.salt)), each.in_count(self));
        buffers.back().fill(input_of(self.rank, each.salt));
        buffers.emplace_back(alternating(self.rank), wanted.back().size());
        tensors.push_back({buffers[buffers.size() - 2].data(), buffers.back().data(), count});
      }
      ASSERT_OK(call(tensors.data(), tensors.size()));
      for (std::size_t t = 0; t < counts.size(); ++t) {
        EXPECT_TRUE(buffers[2 * t + 1].holds([&](std::size_t i) { return wanted[t][i]; }))
            << name(each.collective) << ", tensor " << t;
      }
    };
    const auto with = [&](auto function, auto... rest) {
      return [=](const huddle_tensor* tensors, std::size_t size) {
        return function(self.group, tensors, size, kWord, rest..., nullptr, nullptr);
      };
    };
    check({Collective::kAllreduce}, with(huddle_allreduce_coalesced, HUDDLE_SUM));
    check({.collective = Collective::kReduce, .root = 2},
          with(huddle_reduce_coalesced, HUDDLE_SUM, 2));
    check({.collective = Collective::kBroadcast, .root = 1}, with(huddle_broadcast_coalesced, 1));
    check({Collective::kAllgather}, with(huddle_allgather_coalesced));
    check({Collective::kReduceScatter}, with(huddle_reduce_scatter_coalesced, HUDDLE_SUM));
    EXPECT_OK(with(huddle_allreduce_coalesced, HUDDLE_SUM)(nullptr, 0));
  };
  Job(nodes, GetParam(), body).finish();
  EXPECT_EQ(nodes[0].metric("huddle_operations_total"), 6);
}

TEST_P(Collectives, BadArgumentsFailOnEveryRankAndLeaveTheGroupUsable) {
  run(GetParam(), [](Self& self) {
    const Words data(Memory::kPrivate, 64);
    const bool odd = self.rank == 1;
    const auto expect = [](huddle_status status, const char* words) {
      expect_failure(status, HUDDLE_ERROR_ARGUMENT, 1, concat("rank 1 passed ", words));
    };
    expect(huddle_broadcast(self.group, data.data(), data.data(), 1, kWord, odd ? 4 : 0, nullptr,
                            nullptr),
           "root 4, but the group has ranks 0 to 3");
    expect(huddle_gather(self.group, data.data(), nullptr, 1, kWord, 1, nullptr, nullptr),
           "NULL as an output");
    const Counts ones{1, 1, 1, 1};
    const Counts huge{1, SIZE_MAX, 1, 1};
    expect(huddle_allgatherv(self.group, data.data(), &data[8], odd ? nullptr : ones.data(), kWord,
                             nullptr, nullptr),
           "NULL as its counts");
    expect(huddle_alltoallv(self.group, data.data(), &data[8], ones.data(),
                            (odd ? huge : ones).data(), kWord, nullptr, nullptr),
           "a count of 18446744073709551615");
    const huddle_tensor tensors[] = {{&data[0], &data[0], 4}, {&data[8], &data[odd ? 3 : 8], 4}};
    expect(huddle_allreduce_coalesced(self.group, tensors, 2, kWord, HUDDLE_SUM, nullptr, nullptr),
           "tensors 0 and 1, which overlap");
    expect_working_sum(self);
  });
}

TEST_P(Collectives, AMismatchGivesEveryRankBothValuesEvenTheRoot) {
  run(GetParam(), [](Self& self) {
    const Words data(alternating(self.rank), 64, 7);
    const bool odd = self.rank == 2;
    const auto expect = [&](const auto& call, int culprit, const char* words) {
      const Self member = join_named(self, "train");
      expect_failure(call(member.group), HUDDLE_ERROR_MISMATCH, culprit, words);
      EXPECT_OK(huddle_leave(member.group));
    };
    std::uint32_t* in = data.data();
    std::uint32_t* out = &data[32];
    expect(
        [&](huddle_group* g) {
          return huddle_broadcast(g, in, out, 4, kWord, odd ? 1 : 0, nullptr, nullptr);
        },
        2,
        "^broadcast #1 in group \"train\" failed: rank 2 passed root 1, but the others passed root "
        "0$");
    expect(
        [&](huddle_group* g) {
          return huddle_scatter(g, in, out, odd ? 0 : 2, kWord, 0, nullptr, nullptr);
        },
        2, "rank 2 passed 0 x uint32, but the others passed 2 x uint32");
    const Counts ones{1, 1, 1, 1};
    const Counts other{1, 1, 1, 5};
    expect(
        [&](huddle_group* g) {
          return odd ? huddle_allgatherv(g, in, out, ones.data(), kWord, nullptr, nullptr)
                     : huddle_gather(g, in, out, 1, kWord, 0, nullptr, nullptr);
        },
        2, "rank 2 called allgatherv, but the others called gather");
    expect(
        [&](huddle_group* g) {
          return huddle_gatherv(g, in, out, (odd ? other : ones).data(), kWord, 0, nullptr,
                                nullptr);
        },
        2, R"(rank 2 passed counts\[3\] = 5, but rank 0 passed counts\[3\] = 1)");
    expect(
        [&](huddle_group* g) {
          return huddle_alltoallv(g, in, out, (odd ? other : ones).data(), ones.data(), kWord,
                                  nullptr, nullptr);
        },
        2, "rank 2 passed 5 x uint32 for rank 3, which expects 1");
    const huddle_tensor tensors[] = {{in, in, odd ? 3U : 2U}, {out, out, odd ? 2U : 3U}};
    expect(
        [&](huddle_group* g) {
          return huddle_allreduce_coalesced(g, tensors, 2, kWord, HUDDLE_SUM, nullptr, nullptr);
        },
        2, "rank 2 passed tensors of 5 elements in all, with counts that hash to");
    EXPECT_TRUE(data.holds([](std::size_t) { return 7; }));
  });
}

TEST(CoalescedBroadcast, DoesNotWriteToTheRootsTensorsThatAreInPlace) {
  static constexpr std::array<int, 3> kReadOnly{7, 8, 9};
  for (const Placement& placement : {Placement{0, 0}, Placement{0, 1}}) {
    run(placement, [](Self& self) {
      std::array<int, 3> first{};
      std::array<int, 3> second{};
      int* in_place = self.rank == 0 ? const_cast<int*>(kReadOnly.data()) : first.data();
      const std::array<huddle_tensor, 2> tensors{
          {{in_place, in_place, 2}, {kReadOnly.data() + 2, second.data(), 1}}};
      ASSERT_OK(huddle_broadcast_coalesced(self.group, tensors.data(), 2, HUDDLE_INT32, 0, {}, {}));
      EXPECT_THAT((std::array{in_place[0], in_place[1], second[0]}), testing::ElementsAre(7, 8, 9));
    });
  }
}

}  // namespace
}  // namespace huddle::harness
