// Tests of collectives in the lane. Most other tests run twice, with the lane on and off.
#include <csignal>
#include <cstring>
#include <numeric>
#include <random>

#include "tests/libclient/lane/fixture.h"

namespace huddle::harness {
namespace {

using Bytes = Tensor<std::uint8_t>;

/// Runs each call in a group with the lane and in one without.
class BothWays {
 public:
  explicit BothWays(const Self& self)
      : lane_(join_with_lane(self, "on")),
        daemon_(join_with_lane(self, "off", "daemon")),
        random_(static_cast<unsigned>(self.rank) + 1) {}
  BothWays(const BothWays&) = delete;
  ~BothWays() {
    EXPECT_OK(huddle_leave(lane_.group));
    EXPECT_OK(huddle_leave(daemon_.group));
  }

  /// Runs `call(group, in, out)` in both groups, and expects the same output. The input is random
  /// bits, which include NaNs, infinities and subnormals.
  void expect_same_bits(std::size_t in_bytes, std::size_t out_bytes, const auto& call) {
    Bytes in(Memory::kPrivate, in_bytes);
    in.fill([&](std::size_t) { return random_() >> 8; });
    const std::vector<std::uint8_t> before(in.begin(), in.end());
    const Bytes by_lane(Memory::kPrivate, out_bytes, 0x5a);
    const Bytes by_daemon(Memory::kPrivate, out_bytes, 0x5a);
    ASSERT_OK(call(lane_.group, in.data(), by_lane.data()));
    ASSERT_OK(call(daemon_.group, in.data(), by_daemon.data()));
    EXPECT_TRUE(by_lane.holds([&](std::size_t i) { return by_daemon[i]; }));
    EXPECT_TRUE(in.holds([&](std::size_t i) { return before[i]; }));
    ++calls_;
  }
  int calls() const { return calls_; }

 private:
  Self lane_;
  Self daemon_;
  std::minstd_rand random_;
  int calls_ = 0;
};

/// Compares the v forms that take one list of counts, on floats. `one` is the bytes of this rank's
/// block, and `all` those of all blocks.
void expect_same_bits_of_v_forms(BothWays& both, std::size_t one, std::size_t all,
                                 const std::size_t* counts, int root) {
  constexpr huddle_dtype kType = HUDDLE_FLOAT32;
  both.expect_same_bits(one, all, [&](huddle_group* group, void* in, void* out) {
    return huddle_allgatherv(group, in, out, counts, kType, nullptr, nullptr);
  });
  both.expect_same_bits(one, all, [&](huddle_group* group, void* in, void* out) {
    return huddle_gatherv(group, in, out, counts, kType, root, nullptr, nullptr);
  });
  both.expect_same_bits(all, one, [&](huddle_group* group, void* in, void* out) {
    return huddle_scatterv(group, in, out, counts, kType, root, nullptr, nullptr);
  });
  both.expect_same_bits(all, one, [&](huddle_group* group, void* in, void* out) {
    return huddle_reduce_scatterv(group, in, out, counts, kType, HUDDLE_MAX, nullptr, nullptr);
  });
}

class LaneOfRanks : public testing::TestWithParam<int> {
 protected:
  /// Runs `body` on every rank, and expects every call in the group that has the lane to have taken
  /// it.
  void compare(const auto& body) {
    Milestone calls;
    Job(
        nodes_, in_blocks(GetParam(), 1),
        [&](Self& self) {
          BothWays both(self);
          body(self, both);
          for (int call = 0; self.rank == 0 && call < both.calls(); ++call) calls.reach();
        },
        kUnjoined)
        .finish();
    expect_lane_calls(nodes_[0], calls.count());
  }

  Nodes nodes_{1};
};
INSTANTIATE_TEST_SUITE_P(Lane, LaneOfRanks, testing::Values(2, 3, 4, 9),
                         testing::PrintToStringParamName());

TEST_P(LaneOfRanks, ReducesEveryDtypeWithEveryOpToTheDaemonsBits) {
  compare([](const Self& self, BothWays& both) {
    constexpr std::pair<huddle_dtype, std::size_t> kWidths[] = {
        {HUDDLE_FLOAT16, 2}, {HUDDLE_BFLOAT16, 2}, {HUDDLE_FLOAT32, 4}, {HUDDLE_FLOAT64, 8},
        {HUDDLE_INT8, 1},    {HUDDLE_UINT16, 2},   {HUDDLE_INT32, 4},   {HUDDLE_INT64, 8}};
    huddle_call_options options = HUDDLE_CALL_OPTIONS_INIT;
    options.scale = self.rank + 2;
    for (const auto& entry : kWidths) {
      const huddle_dtype dtype = entry.first;
      const int last_op = dtype <= HUDDLE_FLOAT64 ? HUDDLE_PREMUL_SUM : HUDDLE_BXOR;
      for (int op = HUDDLE_SUM; op <= last_op; ++op) {
        for (const std::size_t bytes : {8, 1000, 300'008}) {
          SCOPED_TRACE(concat("dtype ", int{dtype}, ", op ", op, ", ", bytes, " bytes"));
          both.expect_same_bits(bytes, bytes, [&](huddle_group* group, void* in, void* out) {
            return huddle_allreduce(group, in, out, bytes / entry.second, dtype,
                                    static_cast<huddle_op>(op), &options, nullptr);
          });
        }
      }
    }
  });
}

TEST_P(LaneOfRanks, GivesTheDaemonsBitsForEveryCollectiveOnBothSidesOfEachBoundary) {
  compare([](const Self& self, BothWays& both) {
    constexpr huddle_dtype kType = HUDDLE_FLOAT32;
    for (const std::size_t count : {0, 1, 2, 3, 4096, 4097, 32'768, 32'769, 65'537, 300'001}) {
      SCOPED_TRACE(concat(count, " elements"));
      const int root = static_cast<int>(count % static_cast<std::size_t>(self.size));
      const std::size_t one = 4 * count;
      const std::size_t all = one * static_cast<std::size_t>(self.size);
      both.expect_same_bits(one, one, [&](huddle_group* group, void* in, void* out) {
        return huddle_allreduce(group, in, out, count, kType, HUDDLE_SUM, nullptr, nullptr);
      });
      both.expect_same_bits(one, one, [&](huddle_group* group, void* in, void* out) {
        return huddle_reduce(group, in, out, count, kType, HUDDLE_AVG, root, nullptr, nullptr);
      });
      both.expect_same_bits(one, one, [&](huddle_group* group, void* in, void* out) {
        return huddle_broadcast(group, in, out, count, kType, root, nullptr, nullptr);
      });
      both.expect_same_bits(one, all, [&](huddle_group* group, void* in, void* out) {
        return huddle_allgather(group, in, out, count, kType, nullptr, nullptr);
      });
      both.expect_same_bits(one, all, [&](huddle_group* group, void* in, void* out) {
        return huddle_gather(group, in, out, count, kType, root, nullptr, nullptr);
      });
      both.expect_same_bits(all, one, [&](huddle_group* group, void* in, void* out) {
        return huddle_scatter(group, in, out, count, kType, root, nullptr, nullptr);
      });
      both.expect_same_bits(all, one, [&](huddle_group* group, void* in, void* out) {
        return huddle_reduce_scatter(group, in, out, count, kType, HUDDLE_SUM, nullptr, nullptr);
      });
      both.expect_same_bits(all, all, [&](huddle_group* group, void* in, void* out) {
        return huddle_alltoall(group, in, out, count, kType, nullptr, nullptr);
      });

      const std::vector counts(static_cast<std::size_t>(self.size), count);
      const std::size_t* even = counts.data();
      both.expect_same_bits(all, all, [&](huddle_group* group, void* in, void* out) {
        return huddle_alltoallv(group, in, out, even, even, kType, nullptr, nullptr);
      });
      expect_same_bits_of_v_forms(both, one, all, even, root);
    }
  });
}

TEST_P(LaneOfRanks, GivesTheDaemonsBitsForUnevenBlocks) {
  compare([](const Self& self, BothWays& both) {
    constexpr huddle_dtype kType = HUDDLE_FLOAT32;
    // Empty blocks, and blocks that take a header, one slot, several chunks and one copy.
    constexpr std::size_t kCounts[] = {0, 0, 1, 7, 55, 1000, 16'385, 70'001, 400'003};
    const auto ranks = static_cast<std::size_t>(self.size);
    const auto own = static_cast<std::size_t>(self.rank);
    const auto bytes_of = [](const auto& counts) {
      return 4 * std::accumulate(counts.begin(), counts.end(), std::size_t{0});
    };
    std::minstd_rand by_all(1);
    for (std::size_t round = 0; round < 3 * std::size(kCounts); ++round) {
      SCOPED_TRACE(concat("round ", round));
      // Row i holds what rank i sends in the all-to-all.
      std::vector matrix(ranks, std::vector<std::size_t>(ranks));
      std::vector<std::size_t> received;
      for (std::vector<std::size_t>& row : matrix) {
        for (std::size_t& count : row) count = kCounts[by_all() % (round / 3 + 1)];
        received.push_back(row[own]);
      }
      both.expect_same_bits(bytes_of(matrix[own]), bytes_of(received),
                            [&](huddle_group* group, void* in, void* out) {
                              return huddle_alltoallv(group, in, out, matrix[own].data(),
                                                      received.data(), kType, nullptr, nullptr);
                            });

      const std::size_t* counts = matrix[0].data();
      const std::size_t one = 4 * counts[own];
      const std::size_t all = bytes_of(matrix[0]);
      const int root = static_cast<int>(round % ranks);
      expect_same_bits_of_v_forms(both, one, all, counts, root);
    }
  });
}

TEST_P(LaneOfRanks, GivesTheDaemonsBitsForOutputsThatAreWrittenPastTheCache) {
  compare([](const Self& self, BothWays& both) {
    const auto size = static_cast<std::size_t>(self.size);
    // The length is odd, so that blocks start in the middle of cache lines.
    const std::size_t one = (std::size_t{8} << 20) / size / 2 * 2 + 1001;
    const std::size_t all = one * size;
    both.expect_same_bits(all, all, [&](huddle_group* group, void* in, void* out) {
      return huddle_broadcast(group, in, out, all, HUDDLE_UINT8, 1, nullptr, nullptr);
    });
    both.expect_same_bits(one, all, [&](huddle_group* group, void* in, void* out) {
      return huddle_allgather(group, in, out, one, HUDDLE_UINT8, nullptr, nullptr);
    });
    both.expect_same_bits(all, all, [&](huddle_group* group, void* in, void* out) {
      return huddle_alltoall(group, in, out, one, HUDDLE_UINT8, nullptr, nullptr);
    });
  });
}

TEST_P(LaneOfRanks, GivesTheDaemonsBitsForCoalescedCalls) {
  compare([](const Self& self, BothWays& both) {
    const auto ranks = static_cast<std::size_t>(self.size);
    for (const std::size_t longest : {1, 500, 150'001}) {
      const std::array<std::size_t, 4> counts{longest, 0, 1, longest / 3};
      const std::size_t one = 2 * (longest + 1 + longest / 3);
      // The tensors lie in reverse order, so that no two of them can be treated as one contiguous
      // range.
      const auto lay_out = [&](void* in, std::size_t in_blocks, void* out, std::size_t out_blocks) {
        std::vector<huddle_tensor> tensors;
        std::size_t offset = one;
        for (const std::size_t count : counts) {
          offset -= 2 * count;
          tensors.push_back({static_cast<char*>(in) + offset * in_blocks,
                             static_cast<char*>(out) + offset * out_blocks, count});
        }
        return tensors;
      };
      both.expect_same_bits(one, one, [&](huddle_group* group, void* in, void* out) {
        return huddle_allreduce_coalesced(group, lay_out(in, 1, out, 1).data(), counts.size(),
                                          HUDDLE_BFLOAT16, HUDDLE_SUM, nullptr, nullptr);
      });
      both.expect_same_bits(one, one * ranks, [&](huddle_group* group, void* in, void* out) {
        return huddle_allgather_coalesced(group, lay_out(in, 1, out, ranks).data(), counts.size(),
                                          HUDDLE_BFLOAT16, nullptr, nullptr);
      });
      both.expect_same_bits(one * ranks, one, [&](huddle_group* group, void* in, void* out) {
        return huddle_reduce_scatter_coalesced(group, lay_out(in, ranks, out, 1).data(),
                                               counts.size(), HUDDLE_BFLOAT16, HUDDLE_SUM, nullptr,
                                               nullptr);
      });
    }
  });
}

TEST_P(LaneOfRanks, TakesTurnsWithTheDaemonWhileRanksDifferInMemoryAndInHowTheyWait) {
  constexpr std::uint32_t kCalls = kSanitized ? 300 : 3000;
  Job(
      nodes_, in_blocks(GetParam(), 1),
      [](Self& unjoined) {
        const Self self = join_with_lane(unjoined, "on");
        unjoined.group = self.group;
        std::minstd_rand by_all(1);
        std::minstd_rand own(static_cast<unsigned>(self.rank) + 2);
        struct Pending {
          Words tensor;
          std::uint32_t salt;
          huddle_request* request = nullptr;
        };
        std::deque<Pending> pending;
        const auto finish_down_to = [&](std::size_t left) {
          for (; pending.size() > left; pending.pop_front()) {
            if (pending.front().request != nullptr) finish(pending.front().request);
            EXPECT_TRUE(pending.front().tensor.holds(sum_of(self.size, pending.front().salt)));
          }
        };
        for (std::uint32_t salt = 0; salt < kCalls; ++salt) {
          constexpr std::size_t kCounts[] = {1, 1, 2, 3, 100, 100, 5000, 40'000, 200'000};
          const Memory memory = own() % 4 == 0 ? Memory::kShared : Memory::kPrivate;
          Pending& call = pending.emplace_back(
              Pending{Words(memory, kCounts[by_all() % std::size(kCounts)]), salt});
          call.tensor.fill(input_of(self.rank, salt));
          ASSERT_OK(sum_in_place(self.group, call.tensor, nullptr,
                                 own() % 2 == 0 ? &call.request : nullptr));
          finish_down_to(own() % 8);
        }
        finish_down_to(0);
      },
      kUnjoined)
      .finish();
  EXPECT_TRUE(eventually([&] {
    return nodes_[0].metric("huddle_operations_total", {"allreduce", "\"ok\""}) == kCalls;
  }));
  EXPECT_THAT(nodes_[0].metric(kLaneCalls),
              testing::AllOf(testing::Gt(kCalls / 2), testing::Lt(kCalls)));
}

class Lane : public testing::Test {
 protected:
  Job start(const Job::Body& body, int rank_without_lane = -1) {
    return start_with_lane(nodes_, in_blocks(3, 1), body, rank_without_lane);
  }

  Nodes nodes_{1, {"--peer-timeout", "3"}};
};

TEST_F(Lane, IsOffForAGroupAndItsSplitsIfOneRankSaysSo) {
  start(
      [](Self& self) {
        setenv("HUDDLE_LANE", "on", 1);
        Self again = self;
        ASSERT_OK(huddle_split(self.group, 0, self.rank, nullptr, &again.group));
        for (const std::size_t count : {1, 1, 1000, 500'000}) {
          expect_working_sum(self, count);
          expect_working_sum(again, count);
        }
        EXPECT_OK(huddle_leave(again.group));
      },
      1)
      .finish();
  EXPECT_EQ(nodes_[0].metric("huddle_operations_total", {"allreduce"}), 8);
  EXPECT_EQ(nodes_[0].metric(kLaneCalls), 0);
}

TEST_F(Lane, ASettingThatIsNeitherOnNorOffFailsTheJoin) {
  Job(
      nodes_, {0},
      [](Self& self) {
        setenv("HUDDLE_LANE", "fast", 1);
        expect_failure(huddle_join(nullptr, &self.group), HUDDLE_ERROR_ARGUMENT, -1,
                       "HUDDLE_LANE is \"fast\", but must be on or off");
      },
      kUnjoined)
      .finish();
}

TEST_F(Lane, LeavesLargeCallsOnSharedBuffersToTheDaemon) {
  start([](Self& self) {
    expect_working_sum(self, 1000, Memory::kShared);
    expect_working_sum(self, 1 << 20, Memory::kShared);
    expect_working_sum(self, 1 << 20, alternating(self.rank));
  }).finish();
  expect_lane_calls(nodes_[0], 1);
}

TEST_F(Lane, CountsEveryCallAndByteOfManyMoreThanItsTimingRingHolds) {
  constexpr int kCalls = 20'000;
  start([](Self& self) {
    Words tensor(Memory::kPrivate, 2);
    for (std::uint32_t salt = 0; salt < kCalls; ++salt) {
      tensor.fill(input_of(self.rank, salt));
      ASSERT_OK(sum_in_place(self.group, tensor));
      ASSERT_TRUE(tensor.holds(sum_of(self.size, salt)));
    }
  }).finish();
  expect_lane_calls(nodes_[0], kCalls);
  EXPECT_EQ(nodes_[0].metric("huddle_operations_total", {"allreduce", "\"ok\""}), kCalls);
  EXPECT_EQ(nodes_[0].metric("huddle_operation_duration_seconds_count", {"allreduce"}), kCalls);
  EXPECT_EQ(nodes_[0].metric("huddle_operation_bytes_total", {"allreduce"}), 8 * kCalls);
}

TEST_F(Lane, ARepeatedCallIsCheckedAsTheFirstWas) {
  start([](Self& self) {
    Words tensor(Memory::kShared, 16);
    Words other(Memory::kPrivate, 8);
    const auto sum = [&](const void* in, void* out) {
      return huddle_allreduce(self.group, in, out, 8, HUDDLE_UINT32, HUDDLE_SUM, nullptr, nullptr);
    };
    const auto expect_sum_of_other = [&](std::uint32_t salt) {
      other.fill(input_of(self.rank, salt));
      ASSERT_OK(sum(other.data(), other.data()));
      EXPECT_TRUE(other.holds(sum_of(self.size, salt)));
    };
    const std::pair<const void*, void*> mistakes[] = {{tensor.data(), tensor.data() + 1},
                                                      {nullptr, tensor.data()},
                                                      {tensor.data(), nullptr},
                                                      {tensor.data() + 12, other.data()}};
    std::uint32_t salt = 0;
    for (const auto& [in, out] : mistakes) {
      ASSERT_OK(sum(tensor.data(), tensor.data() + 8));
      expect_sum_of_other(++salt);
      EXPECT_EQ(self.rank == 1 ? sum(in, out) : sum(other.data(), other.data()),
                HUDDLE_ERROR_ARGUMENT);
      EXPECT_EQ(huddle_last_culprit(), 1);
      EXPECT_TRUE(other.holds(sum_of(self.size, salt)));
      expect_sum_of_other(++salt);
    }
  }).finish();
}

TEST_F(Lane, AMismatchAmongRepeatedCallsNamesTheOddRankAndWritesNothing) {
  start([](Self& self) {
    Words tensor(Memory::kPrivate, 2);
    const auto reduce = [&](huddle_op op) {
      return huddle_allreduce(self.group, tensor.data(), tensor.data(), 2, HUDDLE_UINT32, op,
                              nullptr, nullptr);
    };
    for (const huddle_op op : {HUDDLE_SUM, HUDDLE_MAX, HUDDLE_SUM}) ASSERT_OK(reduce(op));
    tensor.fill(input_of(self.rank));
    expect_failure(reduce(self.rank == 2 ? HUDDLE_MAX : HUDDLE_SUM), HUDDLE_ERROR_MISMATCH, 2,
                   "^allreduce #4 .*max");
    EXPECT_TRUE(tensor.holds(input_of(self.rank)));
  }).finish();
}

TEST_F(Lane, AnUnevenAlltoallWhoseCountsDoNotPairUpWritesNothing) {
  start([](Self& self) {
    const Words in(Memory::kPrivate, 30, static_cast<std::uint32_t>(self.rank));
    const Words out(Memory::kPrivate, 30);
    using Three = std::array<std::size_t, 3>;
    const auto exchange = [&](const Three& sent, const Three& received) {
      return huddle_alltoallv(self.group, in.data(), out.data(), sent.data(), received.data(),
                              HUDDLE_UINT32, nullptr, nullptr);
    };
    const std::size_t others = self.rank == 0 ? 5 : 7;
    const Three counts{5, others, others};
    ASSERT_OK(exchange(counts, counts));
    const auto sender_of = [&](std::size_t i) {
      return i < 5 || i >= 5 + 2 * others ? 0 : 1 + (i - 5) / others;
    };
    EXPECT_TRUE(out.holds(sender_of));

    // Rank 2 expects as much in all as it is sent, but from the wrong ranks.
    EXPECT_EQ(exchange(counts, self.rank == 2 ? Three{7, 5, 7} : counts), HUDDLE_ERROR_MISMATCH)
        << huddle_last_error();
    EXPECT_TRUE(out.holds(sender_of));
  }).finish();
  expect_lane_calls(nodes_[0], 1);
}

TEST_F(Lane, UnevenBlocksNeedNoDaemon) {
  Milestone joined;
  Milestone frozen;
  Milestone done;
  Job job = start([&](Self& self) {
    joined.reach();
    frozen.await();
    for (const std::size_t unit : {1, 100, 100'000}) {
      const auto own = static_cast<std::size_t>(self.rank);
      const std::array<std::size_t, 3> sent{own * unit, own * unit, own * unit};
      const std::array<std::size_t, 3> received{0, unit, 2 * unit};
      const Words in(Memory::kPrivate, 3 * own * unit, static_cast<std::uint32_t>(own));
      const Words out(Memory::kPrivate, 3 * unit);
      ASSERT_OK(huddle_alltoallv(self.group, in.data(), out.data(), sent.data(), received.data(),
                                 HUDDLE_UINT32, nullptr, nullptr));
      EXPECT_TRUE(out.holds([&](std::size_t i) { return i < unit ? 1 : 2; }));
    }
    done.reach();
  });
  joined.await(3);
  nodes_[0].process().freeze();
  frozen.reach();
  done.await(3);
  nodes_[0].process().signal(SIGCONT);
}

TEST_F(Lane, ARankThatLeftAfterItsLastCallHoldsUpNoRankThatWaitsLater) {
  Milestone left;
  start([&](Self& self) {
    Words tensor(Memory::kPrivate, 100);
    tensor.fill(input_of(self.rank));
    huddle_request* request = nullptr;
    ASSERT_OK(sum_in_place(self.group, tensor, nullptr, &request));
    if (self.rank == 0) left.await(2);
    finish(request);
    EXPECT_TRUE(tensor.holds(sum_of(self.size)));
    EXPECT_OK(huddle_leave(std::exchange(self.group, nullptr)));
    left.reach();
  }).finish();
  expect_lane_calls(nodes_[0], 1);
}

TEST_F(Lane, ATimeoutDoesNotBlameARankThatCopiedItsInputInAndIsNotWaiting) {
  Milestone posted;
  Milestone frozen;
  Milestone timed_out;
  Job job = start([&](Self& self) {
    const Words tensor(Memory::kPrivate, 1000);
    const huddle_call_options options = with_timeout(self.rank == 2 ? 500 : -1);
    huddle_request* barrier = nullptr;
    huddle_request* sum = nullptr;
    // Rank 1's sum is queued behind its pending barrier, so it is frozen before it can copy its
    // input in.
    if (self.rank != 1) frozen.await();
    ASSERT_OK(huddle_barrier(self.group, nullptr, self.rank == 1 ? &barrier : nullptr));
    if (self.rank == 2) posted.await(2);
    ASSERT_OK(sum_in_place(self.group, tensor, &options, &sum));
    posted.reach();
    if (self.rank == 0) timed_out.await();
    expect_failure(huddle_wait(sum, -1), HUDDLE_ERROR_TIMEOUT, 1,
                   "s: rank 1 \\([^)]*\\) has stopped in mid-call");
    timed_out.reach();
    huddle_request_free(barrier);
    huddle_request_free(sum);
  });
  posted.await();
  job[1].freeze();
  frozen.reach();
  timed_out.await();
  job[1].signal(SIGCONT);
}

TEST_F(Lane, CallsThatEndedLongBeforeAnyoneLookedAreNotOverdue) {
  start(
      [](Self& self) {
        const huddle_call_options options = with_timeout(1000);
        std::array<huddle_request*, 3> requests{};
        if (self.rank == 1) usleep(100'000);
        for (huddle_request*& request : requests) {
          // This is longer than the timeout plus the extra time that a rank gives its daemon to
          // answer.
          if (&request != requests.data()) usleep(2'200'000);
          ASSERT_OK(huddle_barrier(self.group, &options, &request));
        }
        for (huddle_request* request : requests) finish(request);
      },
      1)
      .finish();
}

TEST_F(Lane, RanksThatOutrunAFrozenDaemonAreToldOfIt) {
  Milestone under_way;
  Job job = start([&](Self& self) {
    expect_failure(sum_until_it_fails(self, under_way, Memory::kPrivate, 1),
                   HUDDLE_ERROR_DAEMON_LOST, -1, "daemon");
  });
  under_way.await(3);
  nodes_[0].process().freeze();
  job.finish();
  nodes_[0].process().signal(SIGCONT);
}

}  // namespace
}  // namespace huddle::harness
