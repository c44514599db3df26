// Links that have several interfaces.
#include "tests/daemon/net/fixture.h"

namespace huddle::harness {
namespace {

constexpr std::size_t kWordsIn8MiB = 2 << 20;

TEST_F(TwoCables, OnlyOneIsUsedUnlessBothAreNamed) {
  start(Carrier::kTcp);
  Job(nodes_, {0, 1}, [&](Self& self) {
    expect_working_sum(self, kWordsIn8MiB);
    EXPECT_EQ(paths_of(nodes_[self.rank]).size(), 1);
  }).finish();
}

TEST_F(TwoCables, EachCarriesItsShare) {
  start(Carrier::kTcp);
  shape(0, 40);
  shape(1, 160);
  const auto body = [&](Self& self) {
    for (int i = 0; i < 5; ++i) expect_working_sum(self, kWordsIn8MiB, Memory::kShared);
    const auto slow = static_cast<double>(on_cable(0, "bytes_sent"));
    const auto fast = static_cast<double>(on_cable(1, "bytes_sent"));
    EXPECT_NEAR(slow / (slow + fast), 0.2, 0.12);
    EXPECT_OK(huddle_barrier(self.group, nullptr, nullptr));
  };
  Job(nodes_, {0, 1}, on_both(body), Job::Start::kUnjoined).finish();
}

TEST_F(TwoCables, BothEndsShowOneThatIsDeadFromTheStart) {
  start(Carrier::kTcp);
  machines_->run(1,
                 "nft 'add table inet cut; add chain inet cut in { type filter hook input "
                 "priority 0; }; add rule inet cut in iifname eth1 drop'");
  const auto body = [&](Self& self) {
    expect_working_sum(self, kWordsIn8MiB);
    const std::string fault = concat("path to ", address(1, 1 - self.rank));
    EXPECT_TRUE(eventually(
        [&] { return command(nodes_[self.rank], {"status"}).find(fault) != std::string::npos; }));
    EXPECT_OK(huddle_barrier(self.group, nullptr, nullptr));
  };
  Job(nodes_, {0, 1}, on_both(body), Job::Start::kUnjoined).finish();
}

TEST_F(TwoCables, TheDoctorNamesAnInterfaceThatIsMisspelt) {
  start(Carrier::kTcp);
  Arguments words = machines_->inside(0);
  words.insert(words.end(), {command_path(), "doctor"});
  Process doctor(words, {{"HUDDLE_SOCKET", nodes_[0].socket()}, {"HUDDLE_IFNAME", "eth0,etj1"}});
  EXPECT_EQ(doctor.wait(), 0);
  EXPECT_THAT(doctor.output(), ContainsRegex("warn  address +there is no interface \"etj1\""));
}

class CutCable : public TwoCables, public testing::WithParamInterface<Carrier> {
 protected:
  void expect_traffic_on(int cable) {
    const std::uint64_t before = on_cable(cable, "bytes_sent");
    EXPECT_TRUE(eventually([&] { return on_cable(cable, "bytes_sent") > before + (1 << 20); }))
        << "on cable " << cable << " of " << paths_of(nodes_[0]);
  }

  /// Has the job work through the cut and its repair, which are shell commands on node 1.
  void cut_and_mend(int cable, const std::string& cut, const std::string& mend) {
    machines_->run(1, cut);
    EXPECT_TRUE(eventually([&] { return on_cable(cable, "connections") == 0; }));
    expect_traffic_on(1 - cable);
    // A round has a split, which needs the control connection too.
    rounds_.await(rounds_.count() + 2);
    const std::string fault = concat("path to ", address(cable, 1), " .* is down");
    EXPECT_THAT(command(nodes_[0], {"status"}), ContainsRegex(fault));
    for (const int node : {0, 1}) {
      const std::string logged = concat(address(cable, node), " is down");
      EXPECT_TRUE(eventually([&] {
        return nodes_[node].process().output().find(logged) != std::string::npos;
      })) << "on node "
          << node;
    }
    machines_->run(1, mend);
    expect_traffic_on(cable);
  }

  Milestone stop_;
  Milestone rounds_;
};

TEST_P(CutCable, FailsNoCallAndCarriesTrafficAgainOnceItIsMended) {
  start(GetParam());
  Job job(nodes_, {0, 1}, on_both(works_until(stop_, rounds_)), Job::Start::kUnjoined);
  rounds_.await();
  for (const int cable : {0, 1}) expect_traffic_on(cable);
  cut_and_mend(1, "ip link set eth1 down", "ip link set eth1 up");
  // This cable has the control connection, and neither end is told of the fault.
  cut_and_mend(0,
               "nft 'add table inet cut; add chain inet cut in { type filter hook input priority "
               "0; }; add rule inet cut in iifname eth0 drop'",
               "nft flush ruleset");
  stop_.reach();
}

TEST_P(CutCable, ResetsOfAllItsConnectionsFailNoCall) {
  start(GetParam());
  const Job job(nodes_, {0, 1}, on_both(works_until(stop_, rounds_)), Job::Start::kUnjoined);
  rounds_.await();
  for (int reset = 0; reset < 12; ++reset) {
    expect_traffic_on(reset % 2);
    machines_->run(
        0, concat("ss -HKtn state established dst ", address(reset % 2, 1), " | grep -q ."));
  }
  rounds_.await(rounds_.count() + 2);
  stop_.reach();
}

// The control connection is on the cable that is cut, so only the other can tell of the death.
TEST_P(CutCable, HidesNoDeathThatFollowsAtOnce) {
  start(GetParam());
  Milestone under_way;
  const auto body = [&](Self& self) {
    const huddle_status status = sum_until_it_fails(self, under_way, Memory::kShared, 50'000);
    if (self.rank == 0) expect_failure(status, HUDDLE_ERROR_DAEMON_LOST, 1, "has hung up");
  };
  const Job job(nodes_, {0, 1}, on_both(body), Job::Start::kUnjoined);
  under_way.await(2);
  ASSERT_TRUE(eventually([&] { return on_cable(1, "connections") != 0; }));
  machines_->drop(1, "");
  nodes_[1].end_with(SIGKILL);
}

// The cable is so slow that the transfers of the dead job outlast the wait for them.
TEST_P(CutCable, ADeathOnASlowOneHarmsNoOtherJob) {
  start(GetParam());
  shape(0, 20);
  Milestone killed;
  const Job bystander(nodes_, {0, 1}, [&](Self& self) {
    rounds_.reach();
    killed.await();
    expect_working_sum(self, 100'000);
  });
  rounds_.await(2);
  for (int death = 0; death < 2; ++death) {
    const std::uint64_t before = on_cable(0, "bytes_sent");
    Job job(nodes_, {0, 1}, [&](Self& self) {
      EXPECT_EQ(sum_in_place(self.group, Words(Memory::kShared, 4 * kWordsIn8MiB)),
                HUDDLE_ERROR_RANK_LOST);
    });
    EXPECT_TRUE(eventually([&] { return on_cable(0, "bytes_sent") > before + (2 << 20); }));
    job.kill(death);
  }
  killed.reach();
}

INSTANTIATE_TEST_SUITE_P(, CutCable,
                         testing::Values(Carrier::kTcp, Carrier::kThreadsWithTls, Carrier::kFabric),
                         carrier_name);

class SharedCables : public TwoCables, public testing::WithParamInterface<Carrier> {};

// The cables are slow enough that frames queue for them, whatever the machine's speed.
TEST_P(SharedCables, GoToJobsByTheirWeights) {
  constexpr std::array kCalls{48, 26};
  start(GetParam());
  for (const int cable : {0, 1}) shape(cable, 200);
  Milestone joined;
  std::array<Milestone, 2> finished;
  const auto streams = [&](std::size_t job) {
    return [&, job](Self& self) {
      // With several calls pending, a job always has frames to send.
      constexpr int kPending = 6;
      constexpr std::size_t kEach = kWordsIn8MiB / 2;
      const Words tensors(Memory::kShared, kPending * kEach);
      std::array<huddle_request*, kPending> requests{};
      joined.reach();
      joined.await(4);
      for (int call = 0; call < kCalls[job] + kPending; ++call) {
        const auto place = static_cast<std::size_t>(call % kPending);
        if (call >= kPending) finish(requests[place]);
        if (call >= kPending && self.rank == 0) finished[job].reach();
        if (call >= kCalls[job]) continue;
        std::uint32_t* data = tensors.data() + place * kEach;
        ASSERT_OK(huddle_allreduce(self.group, data, data, kEach, HUDDLE_UINT32, HUDDLE_SUM,
                                   nullptr, &requests[place]));
      }
    };
  };
  const Job heavy(nodes_, {0, 1}, on_both(streams(0), 4), Job::Start::kUnjoined);
  const Job light(nodes_, {0, 1}, on_both(streams(1), 1), Job::Start::kUnjoined);
  finished[0].await(kCalls[0]);
  EXPECT_NEAR(finished[1].count(), kCalls[0] / 4.0, 6);
}

INSTANTIATE_TEST_SUITE_P(, SharedCables, testing::Values(Carrier::kThreads, Carrier::kFabric),
                         carrier_name);

}  // namespace
}  // namespace huddle::harness
