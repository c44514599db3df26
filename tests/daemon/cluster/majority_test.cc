// Which side of a partition may shrink and go on. Ranks that are known to be dead do not count
// towards a majority.
#include "tests/daemon/cluster/machines.h"

namespace huddle::harness {
namespace {

using testing::HasSubstr;
using testing::Not;

/// Makes a body that sums until the group fails. The shrink must then succeed on the `survivors`,
/// and fail on every other rank.
Job::Body goes_on_as(
    const std::vector<int>& survivors, Milestone& under_way,
    const std::function<void()>& before_shrink = [] {}) {
  return [=, &under_way](Self& self) {
    EXPECT_NE(sum_until_it_fails(self, under_way), HUDDLE_OK);
    before_shrink();
    if (std::ranges::count(survivors, self.rank) != 0) return expect_shrink_to(self, survivors);
    huddle_group* smaller = nullptr;
    EXPECT_EQ(huddle_shrink(self.group, &smaller), HUDDLE_ERROR_RANK_LOST);
    EXPECT_THAT(huddle_last_error(),
                testing::ContainsRegex("has no majority|is not among the survivors"));
  };
}

void expect_no_word_of_death() { EXPECT_THAT(huddle_last_error(), Not(HasSubstr("died"))); }

TEST_F(Network, TheLargerSideOfAPartitionGoesOnThoughItLacksRankZero) {
  make_machines(2);
  start_daemons(2);
  Milestone under_way;
  Job job(nodes_, {0, 1, 1}, goes_on_as({1, 2}, under_way, expect_no_word_of_death));
  under_way.await(3);
  machines_->drop(0, "");
}

TEST_F(Network, AFirewallThatRefusesIsNotTakenForADeath) {
  make_machines(2);
  start_daemons(2);
  Milestone under_way;
  Job job(nodes_, {0, 0, 1, 1}, goes_on_as({0, 1}, under_way, expect_no_word_of_death));
  under_way.await(4);
  machines_->drop(1, "meta l4proto tcp", "reject with tcp reset");
}

TEST_F(Network, ADaemonThatHangsUpBehindAFirewallThatRefusesIsNotTakenForDead) {
  make_machines(2);
  start_daemons(2);
  Milestone under_way;
  Milestone hung_up;
  Job job(nodes_, {0, 0, 1}, [&](Self& self) {
    goes_on_as({0, 1}, under_way, [&] {
      if (self.rank == 2) hung_up.await();
    })(self);
  });
  under_way.await(3);
  machines_->run(0,
                 "nft 'add table inet wall; add chain inet wall in { type filter hook input "
                 "priority 0; }; add rule inet wall in tcp dport { 29600, 29601 } reject with tcp "
                 "reset; add rule inet wall in tcp sport 29601 drop'");
  // Wait until the majority has gone on and closed its connection. Then give the other node time to
  // decide what that means.
  machines_->run(0,
                 "timeout 50 sh -c 'while ss -Htn state established dport = :29600 | grep -q .; "
                 "do sleep 0.1; done; sleep 1'");
  hung_up.reach();
}

TEST_F(Network, TheDeadDoNotCountAgainstTheSideThatKnowsOfThem) {
  make_machines(3);
  start_daemons(3);
  Milestone under_way;
  Milestone cut;
  // Three ranks die with their daemon. In the partition that follows, two ranks outnumber one.
  Job job(nodes_, {0, 1, 1, 2, 2, 2}, [&](Self& self) {
    EXPECT_EQ(sum_until_it_fails(self, under_way), HUDDLE_ERROR_DAEMON_LOST);
    if (self.rank >= 3) return;
    EXPECT_THAT(huddle_last_error(), HasSubstr("the daemon at 10.77.0.3:29600 died"));
    under_way.reach();
    cut.await();
    if (self.rank != 0) return expect_shrink_to(self, {1, 2});
    huddle_group* smaller = nullptr;
    expect_failure(huddle_shrink(self.group, &smaller), HUDDLE_ERROR_RANK_LOST, 1,
                   "no majority: 1 against 2");
  });
  under_way.await(6);
  nodes_[2].end_with(SIGKILL);
  under_way.await(9);
  machines_->drop(0, "");
  cut.reach();
}

TEST_F(Network, BothSidesOfAPartitionGoOnIfTheGroupAllowsAMinority) {
  make_machines(2);
  start_daemons(2);
  Milestone under_way;
  const auto body = [&](Self& self) {
    huddle_join_options options = HUDDLE_JOIN_OPTIONS_INIT;
    options.flags = HUDDLE_JOIN_ALLOW_MINORITY;
    ASSERT_OK(huddle_join(&options, &self.group));
    goes_on_as(self.rank == 0 ? std::vector{0} : std::vector{1, 2}, under_way)(self);
  };
  Job job(nodes_, {0, 1, 1}, body, Job::Start::kUnjoined);
  under_way.await(3);
  machines_->drop(0, "");
}

TEST(Majority, IsNotNeededAgainstRanksThatWereKilled) {
  for (const Placement& placement : {Placement{0, 0, 0, 0, 0}, Placement{0, 0, 1, 1, 2}}) {
    Nodes nodes(3);
    Milestone under_way;
    Milestone killed;
    Job job(nodes, placement,
            [&](Self& self) { goes_on_as({4}, under_way, [&] { killed.await(); })(self); });
    under_way.await(5);
    for (const int rank : {0, 1, 2, 3}) job.kill(rank);
    // A daemon that has no ranks left has forgotten the group.
    if (placement[4] != 0) {
      EXPECT_TRUE(eventually([&] { return nodes[0].metric("huddle_groups") == 0; }));
    }
    killed.reach();
  }
}

TEST(Majority, IsNotNeededAgainstDaemonsThatWereKilled) {
  Nodes nodes(3);
  Milestone under_way;
  Job job(nodes, {0, 0, 1, 1, 2}, [&](Self& self) {
    EXPECT_EQ(sum_until_it_fails(self, under_way), HUDDLE_ERROR_DAEMON_LOST);
    if (self.rank == 4) expect_shrink_to(self, {4});
  });
  under_way.await(5);
  for (const int node : {0, 1}) nodes[node].process().signal(SIGKILL);
  for (const int node : {0, 1}) nodes[node].end_with(SIGKILL);
}

TEST(Majority, IsNeededAgainstADaemonThatIsOnlyFrozen) {
  Nodes nodes(2, {"--peer-timeout", "3"});
  Milestone under_way;
  Milestone refused;
  Job job(nodes, {0, 0, 1}, [&](Self& self) {
    EXPECT_NE(sum_until_it_fails(self, under_way), HUDDLE_OK);
    if (self.rank != 2) return refused.await();
    huddle_group* smaller = nullptr;
    expect_failure(huddle_shrink(self.group, &smaller), HUDDLE_ERROR_RANK_LOST, 0,
                   "rank 0 .* and rank 1 .* cannot be reached.* no majority: 1 against 2");
    refused.reach();
  });
  under_way.await(3);
  nodes[0].process().freeze();
}

TEST(LostDaemon, IsNotBlamedOnItsRankThatHadLeft) {
  Nodes nodes(2);
  Milestone left;
  Job job(nodes, {0, 1, 1}, [&](Self& self) {
    if (self.rank == 1) return;
    EXPECT_EQ(huddle_barrier(self.group, nullptr, nullptr), HUDDLE_ERROR_RANK_LOST);
    left.reach();
    int word = 0;
    const huddle_status status =
        huddle_recv(self.group, &word, 1, HUDDLE_INT32, 2 - self.rank, 0, {}, {}, {});
    if (self.rank == 0) expect_failure(status, HUDDLE_ERROR_DAEMON_LOST, 2, "failed: rank 2 ");
  });
  left.await(2);
  nodes[1].end_with(SIGKILL);
}

}  // namespace
}  // namespace huddle::harness
