// Partitions, firewalls and choices of address, with each node in a network namespace of its own.
#include "tests/daemon/cluster/machines.h"

namespace huddle::harness {
namespace {

TEST_F(Network, EachSideOfAPartitionNamesTheOtherAndInATieTheOneWithRankZeroGoesOn) {
  make_machines(3);
  start_daemons(3);
  Milestone under_way;
  Job job(nodes_, {0, 1, 2, 2}, [&](Self& self) {
    const huddle_status status = sum_until_it_fails(self, under_way);
    EXPECT_EQ(status, HUDDLE_ERROR_DAEMON_LOST);
    EXPECT_EQ(huddle_last_culprit() >= 2, self.rank < 2) << huddle_last_error();
    EXPECT_THAT(huddle_last_error(),
                testing::ContainsRegex("cannot be reached: .* at 10.77.0.[123]:2960"));
    if (self.rank < 2) return expect_shrink_to(self, {0, 1});
    huddle_group* smaller = nullptr;
    expect_failure(huddle_shrink(self.group, &smaller), HUDDLE_ERROR_RANK_LOST, 0,
                   "no majority: 2 against 2, and a tie goes to the lowest rank");
  });
  under_way.await(4);
  machines_->drop(2, "");
  job.finish();
  machines_->heal();
  expect_working_job({0, 1, 2});
}

TEST_F(Network, ALinkThatIsCutIsFoundThoughHeartbeatsPass) {
  make_machines(2);
  start_daemons(2);
  for (const bool is_open : {true, false}) {
    Milestone under_way;
    Job job(nodes_, {0, 1}, [&](Self& self) {
      EXPECT_EQ(sum_until_it_fails(self, under_way), HUDDLE_ERROR_DAEMON_LOST);
      EXPECT_THAT(huddle_last_error(), testing::ContainsRegex(concat(
                                           "the link to the daemon at .*:29601 has ",
                                           is_open ? "been silent" : "(been silent|not opened)")));
    });
    if (!is_open) continue;
    under_way.await(2);
    for (const char* match : {"tcp dport 29601", "tcp sport 29601"}) machines_->drop(1, match);
  }
}

TEST_F(Network, ANodeWhoseLinksAreAllCutIsTheOneThatIsBlamedAndLeftOut) {
  make_machines(4);
  start_daemons(4);
  Milestone under_way;
  Job job(nodes_, {0, 1, 2, 3}, [&](Self& self) {
    expect_failure(sum_until_it_fails(self, under_way), HUDDLE_ERROR_DAEMON_LOST, 3,
                   "rank 3 .* cannot be reached");
    if (self.rank != 3) return expect_shrink_to(self, {0, 1, 2});
    huddle_group* smaller = nullptr;
    expect_failure(huddle_shrink(self.group, &smaller), HUDDLE_ERROR_RANK_LOST, 3,
                   "not among the survivors");
  });
  under_way.await(4);
  for (const char* match : {"tcp dport 29601", "tcp sport 29601"}) machines_->drop(3, match);
}

TEST_F(Network, TheRealLinkIsUsedThoughBothNodesHaveABridgeWithOneAddress) {
  make_machines(2, /*with_addresses=*/false);
  for (const int i : {0, 1}) {
    // The bridge's address goes on lo, so that it is listed before the real one.
    machines_->run(i,
                   concat("ip address add 172.17.0.1/16 dev lo label lo:docker && ip address add ",
                          Namespaces::address(i), "/24 dev eth0"));
  }
  start_daemons(2);
  expect_working_job({0, 1});
}

TEST_F(Network, WorksWithIpv6AloneAndBesideIpv4) {
  if (read_file("/proc/net/if_inet6").empty()) GTEST_SKIP() << "this kernel has no IPv6";
  make_machines(3, /*with_addresses=*/false);
  for (const int i : {0, 1, 2}) {
    if (i != 0)
      machines_->run(i, concat("ip address add ", Namespaces::address(i), "/24 dev eth0"));
    machines_->run(i, concat("ip address add fd77::", i + 1, "/64 dev eth0 nodad"));
  }
  start_daemons(3);
  expect_working_job({0, 1, 2});
}

TEST_F(Network, AServiceOnLoopbackFailsTheJoinAndNamesTheSetting) {
  make_machines(2);
  start_daemons(2, "127.0.0.1:29600");
  expect_refused_join(0, "listens only on loopback, and the group spans machines.*--listen");
}

TEST_F(Network, AFirewallFailsTheJoinWithTheAddressThatWasTriedAndTheSetting) {
  make_machines(2);
  start_daemons(2);
  machines_->drop(1, "");
  expect_refused_join(-1, "nothing has answered at 10.77.0.[12]:29600 .*HUDDLE_IFNAME");
}

TEST_F(Network, AFirewallThatOnlyKeepsCallersOutFailsTheJoinOnEveryRank) {
  make_machines(2);
  for (const int walled : {1, 0}) {
    start_daemons(2);
    const std::string address = Namespaces::address(walled);
    machines_->drop(walled, concat("ip daddr ", address, " tcp dport { 29600, 29601 }"));
    const auto body = [&](Self& self) {
      huddle_join_options options = HUDDLE_JOIN_OPTIONS_INIT;
      options.timeout_ms = 6000;
      const huddle_status status = huddle_join(&options, &self.group);
      if (self.rank != walled) {
        expect_failure(status, HUDDLE_ERROR_DAEMON_LOST, walled,
                       concat("nothing has answered at ", address, ":29600"));
      } else if (walled == 1) {
        expect_failure(status, HUDDLE_ERROR_TIMEOUT, 1, "no call has come in.*firewall");
      } else {
        // Node 0 cannot tell this from a rank that never reached its daemon.
        expect_failure(status, HUDDLE_ERROR_TIMEOUT, 1, "or a firewall keeps callers out of this");
      }
    };
    Job(nodes_, {0, 1}, body, Job::Start::kUnjoined).finish();
    machines_->heal();
    nodes_.clear();
  }
}

TEST_F(Network, EagerLinksThatDoNotAllOpenFailTheJoinOnEveryRank) {
  make_machines(3);
  start_daemons(3);
  // Only the link between nodes 1 and 2 is blocked, so all of node 0's links open.
  machines_->drop(2, "ip saddr != 10.77.0.1 ip daddr != 10.77.0.1 tcp dport 29601");
  const auto body = [](Self& self) {
    huddle_join_options options = HUDDLE_JOIN_OPTIONS_INIT;
    options.flags = HUDDLE_JOIN_EAGER_LINKS;
    EXPECT_EQ(huddle_join(&options, &self.group), HUDDLE_ERROR_DAEMON_LOST);
  };
  Job(nodes_, {0, 1, 2}, body, Job::Start::kUnjoined).finish();
}

TEST(Scale, ConnectionsGrowWithNodesAndNotWithRanksOrGroups) {
  constexpr int kNodes = 8;
  const int ranks = kSanitized ? kNodes * 2 : kNodes * 8;
  Nodes nodes(kNodes, {"--peer-timeout", "60"});
  Milestone summed;
  Milestone counted;
  Job job(nodes, interleaved(ranks, kNodes), [&](Self& self) {
    std::vector<huddle_group*> groups(19);
    for (std::size_t i = 0; i < groups.size(); ++i) {
      const int key = (self.rank + static_cast<int>(i)) % self.size;
      ASSERT_OK(huddle_split(self.group, 0, key, nullptr, &groups[i]));
      expect_working_sum({key, self.size, groups[i]});
    }
    summed.reach();
    counted.await();
    for (huddle_group* group : groups) EXPECT_OK(huddle_leave(group));
  });
  summed.await(ranks);
  for (int node = 0; node < kNodes; ++node) {
    EXPECT_EQ(nodes[node].metric("huddle_groups"), 20);
    EXPECT_LE(nodes[node].metric("huddle_links_opened_total"), kNodes - 1);
    // The daemon needs a socket and a pidfd for each client, a doorbell for each group, and seven
    // descriptors for each peer.
    EXPECT_LE(open_descriptors(nodes[node].pid()),
              20 * (2U * ranks / kNodes + 1) + 7 * (kNodes - 1) + 30);
  }
  counted.reach();
}

}  // namespace
}  // namespace huddle::harness
