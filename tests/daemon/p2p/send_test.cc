
#include <csignal>
#include <set>
#include <thread>

#include "tests/harness/sends.h"

namespace huddle::harness {
namespace {

using Send = testing::TestWithParam<Placement>;
INSTANTIATE_TEST_SUITE_P(Nodes, Send, kTypicalPlacements, placement_name);

TEST_P(Send, EveryRankReachesEveryRankAtEverySizeInBothKindsOfMemory) {
  run(GetParam(), [](Self& self) {
    for (const std::size_t count : {0, 1, 4096, 4097, 65'536, 1'500'001}) {
      for (int kinds = 0; kinds < 4; ++kinds) {
        std::vector<Words> buffers;
        std::vector<huddle_request*> requests(2 * static_cast<std::size_t>(self.size));
        for (int peer = 0; peer < self.size; ++peer) {
          buffers.push_back(filled(alternating(kinds), count, self.rank, peer));
          ASSERT_OK(send(self, buffers.back(), peer, kinds, &requests[buffers.size() - 1]));
          buffers.emplace_back(alternating(kinds / 2), count);
          ASSERT_OK(receive(self, buffers.back(), peer, kinds, &requests[buffers.size() - 1]));
        }
        for (huddle_request* request : requests) finish(request);
        for (int peer = 0; peer < self.size; ++peer) {
          ASSERT_TRUE(buffers[2 * peer + 1].holds(input_of(peer, self.rank)))
              << count << " from " << peer;
        }
      }
    }
  });
}

TEST_P(Send, OrderHoldsWithinATagAndTagsOvertakeEachOther) {
  run(GetParam(), [](Self& self) {
    constexpr std::uint32_t kSends = 900;
    constexpr std::int64_t kTags[] = {INT64_MIN, 0, INT64_MAX};
    const auto count_of = [](std::uint32_t i) -> std::size_t {
      return i % 50 == 9 ? 300'000 : i % 7;
    };
    std::vector<Words> buffers;
    std::vector<huddle_request*> requests(kSends);
    for (std::uint32_t i = 0; i < kSends; ++i) {
      buffers.push_back(filled(alternating(static_cast<int>(i / 5)), count_of(i), self.rank, i));
      ASSERT_OK(
          send(self, buffers.back(), (self.rank + 1) % self.size, kTags[i % 3], &requests[i]));
    }
    const int previous = (self.rank + self.size - 1) % self.size;
    for (const std::uint32_t tag : {2, 0, 1}) {
      for (std::uint32_t i = tag; i < kSends; i += 3) {
        const Words got(alternating(static_cast<int>(i / 7)), count_of(i));
        ASSERT_OK(receive(self, got, previous, kTags[tag]));
        ASSERT_TRUE(got.holds(input_of(previous, i))) << "send " << i;
      }
    }
    for (huddle_request* request : requests) finish(request);
  });
}

TEST_P(Send, AReceiveFromAnySourceReportsTheSender) {
  run(GetParam(), [](Self& self) {
    for (const std::size_t count : {3, 500'000}) {
      if (self.rank != 1) {
        ASSERT_OK(send(self, filled(alternating(self.rank), count, self.rank, 0), 1,
                       static_cast<int>(count)));
        continue;
      }
      std::set<int> senders;
      for (int i = 1; i < self.size; ++i) {
        const Words got(alternating(i), count);
        int sender = -1;
        ASSERT_OK(receive(self, got, HUDDLE_ANY_SOURCE, static_cast<int>(count), nullptr, &sender));
        EXPECT_TRUE(got.holds(input_of(sender)));
        senders.insert(sender);
      }
      EXPECT_THAT(senders, testing::ElementsAre(0, 2, 3));
    }
  });
}

TEST_P(Send, ReceivesOnOneTagAreMatchedOldestFirstWhicheverSenderComesFirst) {
  constexpr std::uint32_t kEach = 1500;
  run(GetParam(), [](Self& self) {
    // Rank 0 receives from rank 1, from anyone and from rank 3. Rank 3 sends first, and so gets the
    // receives from anyone, which are older than those that name it.
    constexpr std::array kSources{1, int{HUDDLE_ANY_SOURCE}, 3};
    const Words words(Memory::kShared, 3 * kEach);
    std::vector<huddle_request*> requests;
    for (std::uint32_t i = 0; self.rank == 0 && i < 3 * kEach; ++i) {
      ASSERT_OK(huddle_recv(self.group, &words[i], 1, HUDDLE_UINT32, kSources[i / kEach], 0,
                            nullptr, nullptr, &requests.emplace_back()));
    }
    for (const auto& [sender, first, end] : {std::array{3U, kEach, 3 * kEach}, {1U, 0U, kEach}}) {
      ASSERT_OK(huddle_barrier(self.group, nullptr, nullptr));
      if (self.rank != static_cast<int>(sender)) continue;
      for (std::uint32_t i = first; i < end; ++i) {
        ASSERT_OK(huddle_send(self.group, &(words[i] = i), 1, HUDDLE_UINT32, 0, 0, nullptr,
                              &requests.emplace_back()));
      }
      for (huddle_request* request : std::exchange(requests, {})) finish(request);
    }
    for (huddle_request* request : requests) finish(request);
    EXPECT_TRUE(self.rank != 0 || words.holds([](std::size_t i) { return i; }));
  });
}

TEST_P(Send, PendingReceivesHoldUpNothingAndDroppedOnesComplete) {
  run(GetParam(), [](Self& self) {
    const int peer = self.rank ^ 2;
    std::vector<Words> buffers;
    for (std::int64_t tag = 0; tag < 300; ++tag) {
      huddle_request* request = nullptr;
      buffers.emplace_back(Memory::kPrivate, tag % 30 == 0 ? 400'000 : 10);
      ASSERT_OK(receive(self, buffers.back(), peer, tag, &request));
      huddle_request_free(request);
    }
    expect_working_sum(self, 1 << 20);
    // These sends end only if the peer's receives, whose requests it has freed, make progress while
    // it is sending too.
    for (std::uint32_t tag = 300; tag-- > 0;) {
      ASSERT_OK(
          send(self, filled(Memory::kPrivate, buffers[tag].size(), self.rank, tag), peer, tag));
    }
    EXPECT_OK(huddle_leave(std::exchange(self.group, nullptr)));
    for (std::uint32_t tag = 0; tag < 300; ++tag)
      ASSERT_TRUE(buffers[tag].holds(input_of(peer, tag)));
  });
}

TEST(Unreceived, SendsHoldBoundedMemoryAndAreLimitedInNumber) {
  if (kSanitized) GTEST_SKIP() << "a sanitizer's own memory hides the daemon's";
  Nodes nodes(2);
  Job(nodes, {0, 1}, [&](Self& self) {
    const Words small(Memory::kShared, 4000);
    const Words large(Memory::kPrivate, 4 << 20);
    const Words token(Memory::kPrivate, 1);
    if (self.rank == 1) {
      // Sends are announced in order, so once this one is received, the daemon knows of all earlier
      // ones.
      ASSERT_OK(receive(self, token, 0, 1));
      EXPECT_EQ(receive(self, token, 0, 2), HUDDLE_ERROR_ABORTED);
      return;
    }
    // The rank holds most when its daemon lags, since its submissions then queue up too.
    ASSERT_EQ(kill(nodes[0].pid(), SIGSTOP), 0);
    huddle_request* request = nullptr;
    for (int i = 0; i < 65'535; ++i) {
      ASSERT_OK(send(self, i % 2 == 0 ? small : large, 1, 0, &request));
      huddle_request_free(request);
    }
    ASSERT_EQ(kill(nodes[0].pid(), SIGCONT), 0);
    ASSERT_OK(send(self, token, 1, 1));
    for (const pid_t pid : {getpid(), nodes[0].pid(), nodes[1].pid()}) {
      EXPECT_LT(process_status(pid, "RssAnon") + process_status(pid, "RssShmem"), 64'000)
          << "for 512 GiB of sends";
    }
    ASSERT_OK(send(self, small, 1, 0, &request));
    huddle_request_free(request);
    expect_failure(send(self, small, 1, 0), HUDDLE_ERROR_QUOTA, 0,
                   "65536 sends and receives pending");
    EXPECT_OK(huddle_abort(self.group));
  }).finish();
}

TEST_P(Send, AMismatchGivesBothValuesAndWritesNothing) {
  run(GetParam(), [](Self& self) {
    for (const huddle_dtype dtype : {HUDDLE_UINT32, HUDDLE_FLOAT32}) {
      const Self member = join_named(self, "p2p");
      const Words data(alternating(dtype), 100, self.rank);
      const std::size_t count = dtype == HUDDLE_UINT32 ? 99 : 100;
      const huddle_status status = self.rank == 0 ? send(member, data, 2, 5)
                                   : self.rank == 2
                                       ? huddle_recv(member.group, data.data(), count, dtype, 0, 5,
                                                     nullptr, nullptr, nullptr)
                                       : huddle_barrier(member.group, nullptr, nullptr);
      expect_failure(
          status, HUDDLE_ERROR_MISMATCH, 0,
          "rank 0 sent 100 x uint32 with tag 5, but rank 2 expected (99 x uint32|100 x float32)");
      EXPECT_TRUE(data.holds([&](std::size_t) { return self.rank; }));
      EXPECT_OK(huddle_leave(member.group));
    }
  });
}

TEST_P(Send, RanksGoOnAfterAnotherHasLeftButCannotReachIt) {
  run(GetParam(), [](Self& self) {
    Words data = filled(Memory::kPrivate, 300'000, self.rank, 0);
    if (self.rank == 0) {
      ASSERT_OK(send(self, data, 1, 0));
      return;
    }
    if (self.rank == 1) {
      ASSERT_OK(receive(self, data, 0, 0));
    }
    expect_failure(receive(self, data, 0, 9), HUDDLE_ERROR_RANK_LOST, 0,
                   "^recv from rank 0 in group \"world\" failed: rank 0 .* has left the group$");
    if (self.rank != 1) {
      ASSERT_OK(receive(self, data, self.rank - 1, 0));
    }
    if (self.rank != 3) {
      ASSERT_OK(send(self, data, self.rank + 1, 0));
      return;
    }
    EXPECT_TRUE(data.holds(input_of(0)));
    expect_failure(receive(self, data, HUDDLE_ANY_SOURCE, 0), HUDDLE_ERROR_RANK_LOST, -1,
                   "every other rank has left");
    expect_failure(send(self, data, 2, 0), HUDDLE_ERROR_RANK_LOST, 2, "has left");
    huddle_request* to_itself = nullptr;
    ASSERT_OK(send(self, data, 3, 0, &to_itself));
    EXPECT_OK(receive(self, Words(Memory::kPrivate, data.size()), HUDDLE_ANY_SOURCE, 0));
    finish(to_itself);
  });
}

TEST_P(Send, AProcessThatExitsHasLeft) {
  run(GetParam(), [](Self& self) {
    const Words data(Memory::kPrivate, 1);
    if (self.rank == 0) std::exit(0);
    expect_failure(huddle_barrier(self.group, nullptr, nullptr), HUDDLE_ERROR_RANK_LOST, 0,
                   "rank 0 .* exited$");
    huddle_request* request = nullptr;
    ASSERT_OK(send(self, data, self.rank % 3 + 1, 0, &request));
    const Words got(Memory::kPrivate, 1);
    EXPECT_OK(receive(self, got, HUDDLE_ANY_SOURCE, 0));
    finish(request);
  });
}

TEST(Receiver, ThatDiesAtOnceAfterwardsDoesNotFailTheSend) {
  Nodes nodes(2);
  for (int round = 0; round < 20; ++round) {
    Job(nodes, {0, 1}, [&](Self& self) {
      const Words data(Memory::kShared, round % 2 == 0 ? 1 : 500'000);
      EXPECT_OK(self.rank == 0 ? send(self, data, 1, 0) : receive(self, data, 0, 0));
      self.group = nullptr;
    }).finish();
  }
}

TEST_P(Send, ATimeoutRunsFromTheFirstWait) {
  run(GetParam(), [](Self& self) {
    const huddle_call_options options = with_timeout(400);
    std::array<int, 2> words{self.rank, self.rank};
    std::array<huddle_request*, 2> early{};
    for (std::size_t tag = 0; self.rank == 0 && tag < early.size(); ++tag) {
      ASSERT_OK(huddle_recv(self.group, &words[tag], 1, HUDDLE_INT32, 2, static_cast<int>(tag),
                            nullptr, &options, &early[tag]));
      EXPECT_EQ(huddle_wait(early[tag], 0), HUDDLE_PENDING);
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(800));
    if (self.rank == 2) {
      EXPECT_OK(huddle_send(self.group, words.data(), 1, HUDDLE_INT32, 0, 0, nullptr, nullptr));
    }
    EXPECT_OK(huddle_barrier(self.group, nullptr, nullptr));
    if (self.rank != 0) {
      EXPECT_EQ(huddle_barrier(self.group, nullptr, nullptr), HUDDLE_ERROR_TIMEOUT);
      return;
    }
    finish(early[0]);
    EXPECT_EQ(words[0], 2);
    expect_failure(huddle_wait(early[1], -1), HUDDLE_ERROR_TIMEOUT, 2,
                   "after 0.4 s: rank 2 .* with tag 1\\. root cause: a cycle: rank 0 .* which rank "
                   "0 has not called$");
    huddle_request_free(early[1]);
  });
}

TEST_P(Send, ATimeoutThatIsRunningCanBeReplaced) {
  run(GetParam(), [](Self& self) {
    if (self.rank != 0) {
      EXPECT_EQ(huddle_barrier(self.group, nullptr, nullptr), HUDDLE_ERROR_TIMEOUT);
      return;
    }
    const huddle_call_options options = with_timeout(3000);
    int word = 0;
    huddle_request* request = nullptr;
    ASSERT_OK(huddle_recv(self.group, &word, 1, HUDDLE_INT32, 2, 0, nullptr, &options, &request));
    EXPECT_EQ(huddle_wait(request, 10), HUDDLE_PENDING);
    EXPECT_OK(huddle_restart_timeout(request, 200));
    expect_failure(huddle_wait(request, -1), HUDDLE_ERROR_TIMEOUT, 2, "after 0.2 s: rank 2");
    huddle_request_free(request);
  });
}

TEST_P(Send, ATimeoutNamesTheRankThatNeverSent) {
  run(GetParam(), [](Self& self) {
    const Words data(Memory::kPrivate, 1);
    const huddle_call_options options = with_timeout(self.rank == 0 ? 200 : -1);
    expect_failure(receive(self, data, 2, 7, nullptr, nullptr, &options), HUDDLE_ERROR_TIMEOUT, 2,
                   "timed out after 0.2 s: rank 2 .* has not sent to rank 0 with tag 7\\. root "
                   "cause: a cycle: rank 2 .* which rank 2 has not sent$");
  });
}

TEST(BadSend, IsRefusedAtOnceAndHarmsNothing) {
  run({0, 0}, [](Self& self) {
    const Words data(Memory::kPrivate, 1);
    for (const int peer : {2, HUDDLE_ANY_SOURCE}) {
      expect_failure(send(self, data, peer, 0), HUDDLE_ERROR_ARGUMENT, self.rank,
                     "the group has ranks 0 to 1");
    }
    expect_failure(
        huddle_recv(self.group, nullptr, 1, HUDDLE_INT8, 0, 0, nullptr, nullptr, nullptr),
        HUDDLE_ERROR_ARGUMENT, self.rank, "NULL as an output");
    expect_working_sum(self);
  });
}

}  // namespace
}  // namespace huddle::harness
