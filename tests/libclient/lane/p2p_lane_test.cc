// Tests of sends and receives in the lane. Those in tests/daemon/p2p run with the lane on and off.
#include <csignal>
#include <thread>

#include "tests/libclient/lane/fixture.h"

namespace huddle::harness {
namespace {

/// Sends of these many words travel in their envelope, in one fragment, in several, and in more
/// than a window.
constexpr std::size_t kSendCounts[] = {1, 1000, 10'000, 300'001};

class LaneSends : public testing::TestWithParam<Placement> {
 protected:
  Job start(const Job::Body& body, int rank_without_lane = -1) {
    return start_with_lane(nodes_, GetParam(), body, rank_without_lane);
  }

  Nodes nodes_{2, {"--peer-timeout", "600"}};
};
// Ranks 0 to 2 share a node.
INSTANTIATE_TEST_SUITE_P(Lane, LaneSends,
                         testing::Values(Placement{0, 0, 0, 0}, Placement{0, 0, 0, 1}),
                         placement_name);

TEST_P(LaneSends, NeedNoDaemonAndAreAllCountedWhenItResumes) {
  // There are more than a rank's ring of records holds.
  constexpr std::uint32_t kSmall = 5000;
  Milestone joined;
  Milestone frozen;
  Milestone done;
  Milestone counted;
  Job job = start([&](Self& self) {
    joined.reach();
    frozen.await();
    if (self.rank < 2) {
      for (std::uint32_t salt = 0; salt < kSmall; ++salt) {
        expect_working_exchange(self, 1 - self.rank, 2, salt);
      }
      for (const std::size_t count : kSendCounts)
        expect_working_exchange(self, 1 - self.rank, count);
    }
    done.reach();
    counted.await();
  });
  joined.await(4);
  nodes_[0].process().freeze();
  frozen.reach();
  done.await(4);
  nodes_[0].process().signal(SIGCONT);

  const double sends = 2 * (kSmall + std::size(kSendCounts));
  double bytes = 2 * 8 * kSmall;
  for (const std::size_t count : kSendCounts) bytes += 2 * 4 * static_cast<double>(count);
  for (const char* op : {"op=\"send\"", "op=\"recv\""}) {
    EXPECT_EQ(nodes_[0].metric("huddle_operations_total", {op, "\"ok\""}), sends);
    EXPECT_EQ(nodes_[0].metric("huddle_operation_duration_seconds_count", {op}), sends);
    EXPECT_EQ(nodes_[0].metric("huddle_operation_bytes_total", {op}), bytes);
  }
  EXPECT_EQ(nodes_[0].metric(kLaneCalls), 2 * sends);
  counted.reach();
}

TEST_P(LaneSends, AreOffForANodeIfOneOfItsRanksSaysSo) {
  start(
      [](Self& self) {
        if (self.rank < 2) expect_working_exchange(self, 1 - self.rank, 10);
      },
      2)
      .finish();
  EXPECT_EQ(nodes_[0].metric("huddle_operations_total", {"op=\"send\""}), 2);
  EXPECT_EQ(nodes_[0].metric(kLaneCalls), 0);
}

TEST_P(LaneSends, ReceivesFromAnySourceTakeEachSendOnceAndInOrder) {
  static constexpr std::uint32_t kEach = 1000;
  start([](Self& self) {
    if (self.rank != 0) {
      for (std::uint32_t salt = 0; salt < kEach; ++salt) {
        ASSERT_OK(send(self, filled(Memory::kPrivate, 50, self.rank, salt), 0, 3));
      }
      return;
    }
    // Several are posted at once, so that the lane and the daemon both have one to contest.
    std::array<std::uint32_t, 4> received{};
    for (std::uint32_t round = 0; round < kEach; ++round) {
      std::vector<Words> buffers;
      std::array<huddle_request*, 3> requests{};
      std::array<int, 3> senders{};
      for (std::size_t i = 0; i < 3; ++i) {
        ASSERT_OK(receive(self, buffers.emplace_back(Memory::kPrivate, 50), HUDDLE_ANY_SOURCE, 3,
                          &requests[i], &senders[i]));
      }
      for (std::size_t i = 0; i < 3; ++i) {
        finish(requests[i]);
        std::uint32_t& salt = received.at(static_cast<std::size_t>(senders[i]));
        ASSERT_TRUE(buffers[i].holds(input_of(senders[i], salt++)));
      }
    }
    EXPECT_THAT(received, testing::ElementsAre(0, kEach, kEach, kEach));
  }).finish();
}

TEST_P(LaneSends, ReceivesFromAnySourceStarveNoSender) {
  Milestone posted;
  start([&](Self& self) {
    constexpr std::size_t kFlood = 40;
    const Words data(Memory::kPrivate, 1);
    if (self.rank != 0) {
      // Rank 3 sends first, then rank 2, and then rank 1 many times. Once rank 3's send with the
      // other tag has been received, its first one has arrived too.
      posted.await(3 - self.rank);
      std::vector<huddle_request*> requests(self.rank == 1 ? kFlood : 1);
      for (huddle_request*& request : requests) ASSERT_OK(send(self, data, 0, 0, &request));
      posted.reach();
      if (self.rank == 3) {
        ASSERT_OK(send(self, data, 0, 1));
      }
      for (huddle_request* request : requests) finish(request);
      return;
    }
    posted.await(3);
    ASSERT_OK(receive(self, data, 3, 1));
    std::vector<int> senders(kFlood + 2);
    for (int& sender : senders) {
      ASSERT_OK(receive(self, data, HUDDLE_ANY_SOURCE, 0, nullptr, &sender));
    }
    senders.resize(3);
    const bool is_one_node = GetParam().back() == 0;
    EXPECT_EQ(senders, (is_one_node ? std::vector{3, 2, 1} : std::vector{2, 1, 3}));
  }).finish();
}

TEST_P(LaneSends, AReceiveIsServedWhileItsRankWaitsInAnotherGroup) {
  start([](Self& self) {
    Self other = join_with_lane(self, "on", "other");
    for (std::uint32_t salt = 0; salt < 100; ++salt) {
      const Words data = filled(Memory::kPrivate, 10, self.rank, salt);
      huddle_request* request = nullptr;
      ASSERT_OK(self.rank % 2 == 0 ? send(self, data, self.rank + 1, 0)
                                   : receive(self, data, self.rank - 1, 0, &request));
      expect_working_sum(other, 1, Memory::kPrivate, salt);
      if (request != nullptr) finish(request);
      ASSERT_TRUE(data.holds(input_of(self.rank / 2 * 2, salt)));
    }
    // The group in which this thread last left work is gone when it next waits.
    const Words data(Memory::kPrivate, 1);
    huddle_request* request = nullptr;
    ASSERT_OK(self.rank % 2 == 0 ? send(self, data, self.rank + 1, 0, &request)
                                 : receive(self, data, self.rank - 1, 0, &request));
    std::thread([&] {
      finish(request);
      EXPECT_OK(huddle_leave(std::exchange(self.group, other.group)));
    }).join();
    expect_working_sum(self, 1);
  }).finish();
}

TEST_P(LaneSends, ARankThatReceivesNothingHoldsUpNoSendToAnother) {
  Milestone exchanged;
  start([&](Self& self) {
    // These fill the channel to rank 2, and take all of the pool of windows.
    constexpr std::uint32_t kUnreceived = 200;
    std::vector<Words> buffers;
    std::vector<huddle_request*> requests(self.rank == 0 ? kUnreceived : 0);
    for (std::uint32_t salt = 0; salt < requests.size(); ++salt) {
      buffers.push_back(filled(Memory::kPrivate, 15'000, 0, salt));
      ASSERT_OK(send(self, buffers.back(), 2, 0, &requests[salt]));
    }
    if (self.rank < 2) {
      for (std::uint32_t salt = 0; salt < 8; ++salt) {
        for (const std::size_t count : kSendCounts)
          expect_working_exchange(self, 1 - self.rank, count, salt);
      }
      exchanged.reach();
    }
    exchanged.await(2);
    for (std::uint32_t salt = 0; self.rank == 2 && salt < kUnreceived; ++salt) {
      const Words got(Memory::kPrivate, 15'000);
      ASSERT_OK(receive(self, got, 0, 0));
      ASSERT_TRUE(got.holds(input_of(0, salt)));
    }
    for (huddle_request* request : requests) finish(request);
  }).finish();
}

TEST_P(LaneSends, GoOnWhileTheRankThatStartedThemIsBusyWithOtherThings) {
  Milestone ended;
  start([&](Self& self) {
    int rounds = 0;
    for (std::uint32_t salt = 0; self.rank < 2 && salt < 12; ++salt) {
      for (const std::size_t count : kSendCounts) {
        const Words data = filled(Memory::kPrivate, count, self.rank, salt);
        const bool is_busy = static_cast<int>(salt % 2) == self.rank;
        huddle_request* request = nullptr;
        ASSERT_OK(self.rank == 0 ? send(self, data, 1, 0, is_busy ? &request : nullptr)
                                 : receive(self, data, 0, 0, is_busy ? &request : nullptr));
        if (!is_busy) ended.reach();
        ended.await(++rounds);
        if (is_busy) finish(request);
        ASSERT_TRUE(data.holds(input_of(0, salt)));
      }
    }
  }).finish();
}

TEST_P(LaneSends, ThreadsOfOneRankSendAndReceiveAtOnce) {
  start([](Self& self) {
    std::vector<std::jthread> threads;
    threads.reserve(4);
    for (std::int64_t tag = 0; tag < 4; ++tag) {
      threads.emplace_back([&self, tag] {
        const bool sends = (self.rank + tag) % 2 == 0;
        const int peer = self.rank ^ 1;
        for (std::uint32_t salt = 0; salt < 200; ++salt) {
          const std::size_t count = kSendCounts[salt % 20 == 0 ? 3 : salt % 3];
          const Words data = filled(alternating(static_cast<int>(salt)), count, self.rank, salt);
          ASSERT_OK(sends ? send(self, data, peer, tag) : receive(self, data, peer, tag));
          ASSERT_TRUE(data.holds(input_of(sends ? self.rank : peer, salt)));
        }
      });
    }
    for (std::uint32_t salt = 0; salt < 50; ++salt)
      expect_working_sum(self, 1000, Memory::kPrivate, salt);
  }).finish();
}

TEST_P(LaneSends, AMismatchAmongRepeatedSendsGivesBothValuesAndWritesNothing) {
  start([](Self& self) {
    const Words data(Memory::kPrivate, self.rank == 0 ? 2 : 3, 7U + self.rank);
    for (std::uint32_t salt = 0; self.rank < 2 && salt < 100; ++salt) {
      expect_working_exchange(self, 1 - self.rank, 2, salt);
    }
    expect_failure(self.rank == 0 ? send(self, data, 1, 0) : receive(self, data, 0, 0),
                   HUDDLE_ERROR_MISMATCH, 0,
                   "rank 0 sent 2 x uint32 with tag 0, but rank 1 expected 3 x uint32");
    EXPECT_TRUE(data.holds([&](std::size_t) { return 7 + self.rank; }));
  }).finish();
}

TEST_P(LaneSends, ADeathAmongRepeatedSendsIsNamed) {
  Milestone under_way;
  Job job = start([&](Self& self) {
    const Words data(Memory::kPrivate, self.rank < 2 ? 1 : 300'001);
    const int peer = self.rank ^ 1;
    huddle_status status = HUDDLE_OK;
    for (int round = 0; status == HUDDLE_OK; ++round) {
      if (round == 20) under_way.reach();
      status =
          (self.rank + round) % 2 == 0 ? send(self, data, peer, 0) : receive(self, data, peer, 0);
    }
    expect_failure(status, HUDDLE_ERROR_RANK_LOST, 1, "rank 1 .* died");
  });
  under_way.await(4);
  job.kill(1);
}

TEST_P(LaneSends, ATimeoutBlamesTheSenderThatStoppedInMidTransfer) {
  Milestone posted;
  Milestone frozen;
  Milestone timed_out;
  Job job = start([&](Self& self) {
    const Words data(Memory::kPrivate, 300'001);
    const huddle_call_options options = with_timeout(500);
    if (self.rank == 0) {
      huddle_request* request = nullptr;
      ASSERT_OK(send(self, data, 1, 0, &request));
      huddle_request_free(request);
      posted.reach();
    } else if (self.rank == 1) {
      // With one copy, it would not need the sender.
      forbid_reading();
      frozen.await();
      expect_failure(receive(self, data, 0, 0, nullptr, nullptr, &options), HUDDLE_ERROR_TIMEOUT, 0,
                     "after 0.5 s: rank 0 .* has not finished the transfer");
      timed_out.reach();
    }
    timed_out.await();
    EXPECT_EQ(huddle_barrier(self.group, nullptr, nullptr), HUDDLE_ERROR_TIMEOUT);
  });
  posted.await();
  job[0].freeze();
  frozen.reach();
  timed_out.await();
  job[0].signal(SIGCONT);
}

TEST_P(LaneSends, RanksWhoseDaemonHasDiedAreToldOfIt) {
  Milestone under_way;
  Job job = start([&](Self& self) {
    if (self.rank >= 2) return;
    const Words data(Memory::kPrivate, 1);
    huddle_status status = HUDDLE_OK;
    for (int round = 0; status == HUDDLE_OK; ++round) {
      if (round == 20) under_way.reach();
      status = self.rank == 0 ? send(self, data, 1, 0) : receive(self, data, 0, 0);
    }
    expect_failure(status, HUDDLE_ERROR_DAEMON_LOST, -1, "daemon");
  });
  under_way.await(2);
  nodes_[0].end_with(SIGKILL);
}

}  // namespace
}  // namespace huddle::harness
