// The metrics must show where a call's time goes, and which rank is late.
#include "tests/harness/inspect.h"

namespace huddle::harness {
namespace {

double phase(const Daemon& daemon, const char* name, const char* op = "allreduce") {
  return daemon.metric("huddle_operation_phase_seconds_total",
                       {concat("phase=\"", name, "\""), concat("op=\"", op, "\"")});
}

huddle_status sum(const Self& self, const Words& words, huddle_request** request = nullptr) {
  return huddle_allreduce(self.group, words.data(), words.data(), words.size(), HUDDLE_UINT32,
                          HUDDLE_SUM, nullptr, request);
}

class Straggler : public testing::TestWithParam<Placement> {};

INSTANTIATE_TEST_SUITE_P(Timing, Straggler,
                         testing::Values(Placement{0, 0, 0, 0}, Placement{0, 0, 1, 1},
                                         Placement{0, 1, 2}));

TEST_P(Straggler, IsNamedByEveryNodesScrapeAndStatusAndTheTimeIsWaiting) {
  const Placement& placement = GetParam();
  const int count = placement.back() + 1;
  Nodes nodes(count - 1);
  // The nodes of a real cluster have booted at different times, so shift one daemon's clock if the
  // kernel allows.
  const std::vector<std::string> shifted{"unshare", "--time", "--monotonic=86400"};
  const bool can_shift = Process({"unshare", "--time", "--monotonic=86400", "true"}).wait() == 0;
  nodes.add({}, can_shift ? shifted : std::vector<std::string>());
  Pause pause;
  Job job(nodes, placement, [&](Self& self) {
    const Words words(Memory::kShared, 1024);
    for (int i = 0; i < 100; ++i) {
      if (self.rank == 2) usleep(50'000);
      ASSERT_OK(sum(self, words));
    }
    pause.hold();
  });
  pause.await(static_cast<int>(placement.size()));

  for (int node = 0; node < count; ++node) {
    SCOPED_TRACE(node);
    const Daemon& daemon = nodes[node];
    const double all = daemon.metric("huddle_rank_lateness_seconds_total");
    const double late = daemon.metric("huddle_rank_lateness_seconds_total", {"rank=\"2\""});
    EXPECT_GT(late, 4.5);
    EXPECT_GT(late, 0.8 * all);
    EXPECT_EQ(group_on(daemon)["straggler"]["rank"], 2);
    EXPECT_THAT(command(daemon, {"status"}), ContainsRegex("straggler: rank 2 \\(pid [0-9]+ on "));

    // Alone on its node, the straggler waits for nobody.
    const bool waits = node != placement[2] || placement.size() == 4;
    EXPECT_EQ(phase(daemon, "waiting") > 4.5, waits);
    EXPECT_LT(phase(daemon, "network"), late / 5);
    EXPECT_EQ(phase(daemon, "network") > 0, count > 1);
    EXPECT_NEAR(daemon.metric("huddle_operation_phase_seconds_total"),
                daemon.metric("huddle_operation_duration_seconds_sum"), 1e-6);
  }
  pause.release();
}

TEST(Timing, ARankThatIsLateForBarriersAndScalarsIsNamed) {
  Nodes nodes(1);
  Pause pause;
  Job job(nodes, {0, 0}, [&](Self& self) {
    const Words scalar(Memory::kPrivate, 1);
    for (int i = 0; i < 10; ++i) {
      if (self.rank == 1) usleep(100'000);
      ASSERT_OK(i % 2 == 0 ? sum(self, scalar) : huddle_barrier(self.group, nullptr, nullptr));
    }
    pause.hold();
  });
  pause.await(2);
  EXPECT_GT(nodes[0].metric("huddle_rank_lateness_seconds_total", {"rank=\"1\""}), 0.6);
  EXPECT_GT(phase(nodes[0], "waiting"), 0.3);
  EXPECT_GT(phase(nodes[0], "waiting", "barrier"), 0.3);
  EXPECT_EQ(group_on(nodes[0])["straggler"]["rank"], 1);
  pause.release();
}

TEST(Timing, ARankThatIsLateForManyPendingCallsIsLateOnceAndStillNamed) {
  Nodes nodes(2);
  Pause pause;
  const Time began = Clock::now();
  Job job(nodes, {0, 1}, [&](Self& self) {
    for (int step = 0; step < 5; ++step) {
      if (self.rank == 1) usleep(100'000);
      std::array<huddle_request*, 48> requests{};
      for (auto& request : requests) ASSERT_OK(huddle_barrier(self.group, nullptr, &request));
      for (auto* request : requests) finish(request);
    }
    pause.hold();
  });
  pause.await(2);
  const std::chrono::duration<double> elapsed = Clock::now() - began;
  for (const int node : {0, 1}) {
    const double late = nodes[node].metric("huddle_rank_lateness_seconds_total", {"rank=\"1\""});
    EXPECT_GT(late, 0.3);
    EXPECT_LT(late, elapsed.count());
    EXPECT_EQ(group_on(nodes[node])["straggler"]["rank"], 1);
  }
  pause.release();
}

TEST(Timing, APeerThatIsSlowOnceAllRanksHaveCalledIsNetworkTime) {
  Nodes nodes(2);
  Milestone joined;
  Milestone frozen;
  Pause pause;
  Job job(nodes, {0, 1}, [&](Self& self) {
    const Words words(Memory::kPrivate, 16 << 20);
    joined.reach();
    huddle_request* request = nullptr;
    if (self.rank == 0) frozen.await();
    ASSERT_OK(sum(self, words, &request));
    finish(request);
    pause.hold();
  });
  // Wait until rank 1 has called and its node has told node 0. Only then is its node frozen.
  ASSERT_TRUE(eventually([&] { return nodes[1].metric("huddle_calls_in_flight") == 1; }));
  ASSERT_TRUE(
      eventually([&] { return nodes[0].find_metric("huddle_peer_received_bytes_total") > 0; }));
  nodes[1].process().freeze();
  frozen.reach();
  EXPECT_TRUE(eventually([&] { return nodes[0].metric("huddle_oldest_call_age_seconds") > 0.5; }));
  nodes[1].process().signal(SIGCONT);
  pause.await(2);
  EXPECT_GT(phase(nodes[0], "network"), 0.4);
  EXPECT_EQ(phase(nodes[0], "waiting"), 0);
  pause.release();
}

TEST(Timing, ReducingCopyingAndQueueingAreToldApart) {
  Nodes nodes(1);
  Job(nodes, {0}, [&](Self& self) {
    const Words in(Memory::kShared, 8 << 20);
    const Words out(Memory::kShared, 8 << 20);
    const Words small(Memory::kShared, 8);
    huddle_request* request = nullptr;
    ASSERT_OK(
        huddle_allgather(self.group, in.data(), out.data(), in.size(), HUDDLE_UINT32, {}, {}));
    nodes[0].process().signal(SIGSTOP);
    ASSERT_OK(huddle_allreduce(self.group, in.data(), out.data(), in.size(), HUDDLE_FLOAT32,
                               HUDDLE_AVG, nullptr, &request));
    huddle_request* behind = nullptr;
    ASSERT_OK(huddle_barrier(self.group, nullptr, &behind));
    nodes[0].process().signal(SIGCONT);
    finish(request);
    finish(behind);
  }).finish();
  EXPECT_GT(phase(nodes[0], "copying", "allgather"), 0);
  EXPECT_EQ(phase(nodes[0], "reducing", "allgather"), 0);
  EXPECT_GT(phase(nodes[0], "reducing"), 0);
  EXPECT_EQ(phase(nodes[0], "copying"), 0);
  EXPECT_GT(phase(nodes[0], "queueing", "barrier"), phase(nodes[0], "reducing") / 2);
}

TEST(Timing, AReceiveWaitsForItsSendAndThenForTheNetwork) {
  Nodes nodes(2);
  Job(nodes, {0, 1}, [&](Self& self) {
    const Words words(Memory::kShared, 1 << 20);
    if (self.rank == 1) {
      EXPECT_OK(
          huddle_recv(self.group, words.data(), words.size(), HUDDLE_UINT32, 0, 0, {}, {}, {}));
      return;
    }
    EXPECT_TRUE(
        eventually([&] { return nodes[1].metric("huddle_oldest_call_age_seconds") > 0.2; }));
    EXPECT_OK(huddle_send(self.group, words.data(), words.size(), HUDDLE_UINT32, 1, 0, {}, {}));
  }).finish();
  EXPECT_GT(phase(nodes[1], "waiting", "recv"), 0.2);
  EXPECT_GT(phase(nodes[1], "network", "recv"), 0);
  EXPECT_GT(nodes[0].metric("huddle_peer_sent_bytes_total"), 4 << 20);
  EXPECT_LT(nodes[0].metric("huddle_peer_received_bytes_total"), 1 << 20);
  EXPECT_GT(nodes[1].metric("huddle_peer_received_bytes_total"), 4 << 20);
  EXPECT_GT(nodes[1].metric("huddle_peer_round_trip_seconds"), 0);
}

TEST(Series, AreBoundedForEachUserAndLeaveWithTheirGroups) {
  Nodes nodes(1);
  Job(nodes, {0}, [&](Self& self) {
    std::vector<Self> more;
    more.reserve(260);
    for (int i = 0; i < 260; ++i) more.push_back(join_named(self, concat("group-", i).c_str()));
    EXPECT_EQ(nodes[0].metric("huddle_group_ranks"), 256);
    EXPECT_EQ(nodes[0].metric("huddle_groups_unlisted"), 5);
    const Words words(Memory::kShared, 16 << 20);
    const double before = nodes[0].metric("huddle_user_memory_bytes");
    ASSERT_OK(sum(self, words));
    EXPECT_GE(nodes[0].metric("huddle_user_memory_bytes") - before, 64 << 20);
    for (const Self& it : more) EXPECT_OK(huddle_leave(it.group));
  }).finish();
  EXPECT_TRUE(eventually([&] {
    const std::string scrape = nodes[0].scrape();
    return scrape.find("group_id=") == std::string::npos &&
           scrape.find("uid=") == std::string::npos;
  }));
}

}  // namespace
}  // namespace huddle::harness
