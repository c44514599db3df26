// Daemons that freeze or restart, and slow ones that must not be taken for lost.

#include <thread>

#include "tests/harness/faults.h"

namespace huddle::harness {
namespace {

using namespace std::chrono_literals;

const std::vector<std::string> kShortPeerTimeout{"--peer-timeout", "3"};

TEST(FrozenDaemon, IsNamedToItsOwnRanksAndToTheRestWhichGoOnWithoutIt) {
  Nodes nodes(3, kShortPeerTimeout);
  Milestone under_way;
  Milestone told;
  Job job(nodes, {0, 1, 1, 2}, [&](Self& self) {
    const huddle_status status = sum_until_it_fails(self, under_way, alternating(self.rank));
    if (self.rank == 0 || self.rank == 3) {
      expect_failure(status, HUDDLE_ERROR_DAEMON_LOST, 1,
                     "rank 1 .* and rank 2 .* cannot be reached");
      expect_shrink_to(self, {0, 3});
    } else {
      expect_failure(status, self.rank == 1 ? HUDDLE_ERROR_DAEMON_LOST : HUDDLE_ERROR_UNCONFIRMED,
                     -1, "the daemon at .* has been frozen for 3 s");
    }
    told.reach();
  });
  under_way.await(4);
  nodes[1].process().freeze();
  told.await(4);
  nodes[1].process().signal(SIGCONT);
  job.finish();
  Job(nodes, {0, 1, 2}, [](Self& self) { expect_working_sum(self); }).finish();
}

TEST(FrozenDaemon, DoesNotHoldUpAnAbortOrAShrink) {
  Nodes nodes(1, kShortPeerTimeout);
  Milestone joined;
  Milestone frozen;
  Job job(nodes, {0, 0}, [&](Self& self) {
    joined.reach();
    frozen.await();
    const Words tensor(Memory::kShared, kTooManyForLane, 1);
    huddle_request* request = nullptr;
    ASSERT_OK(sum_in_place(self.group, tensor, nullptr, &request));
    huddle_group* smaller = nullptr;
    if (self.rank == 0) {
      expect_failure(huddle_abort(self.group), HUDDLE_ERROR_UNCONFIRMED, -1, "does not answer");
    } else {
      expect_failure(huddle_shrink(self.group, &smaller), HUDDLE_ERROR_DAEMON_LOST, -1, "frozen");
    }
    EXPECT_EQ(huddle_wait(request, 0), HUDDLE_ERROR_UNCONFIRMED);
    huddle_request_free(request);
  });
  joined.await(2);
  nodes[0].process().freeze();
  frozen.reach();
}

TEST(FrozenDaemon, ThatOnlyItsOwnRanksGaveUpKeepsThemInTheShrink) {
  Nodes nodes(1, {"--peer-timeout", "1000"});
  nodes.add(kShortPeerTimeout);
  Milestone under_way;
  Milestone told;
  Job job(nodes, {0, 1}, [&](Self& self) {
    EXPECT_EQ(sum_until_it_fails(self, under_way), HUDDLE_ERROR_DAEMON_LOST);
    told.reach();
    told.await(2);
    // Wait until the daemon answers again. Before that, the rank would still take it for frozen.
    if (self.rank == 1) RawClient(nodes[1]).node_info();
    expect_shrink_to(self, {0, 1});
  });
  under_way.await(2);
  nodes[1].process().freeze();
  told.await();
  nodes[1].process().signal(SIGCONT);
}

TEST(LiveDaemon, IsNotGivenUpWhileItIsBusyOrItsRankIsLate) {
  Nodes nodes(1, kShortPeerTimeout);
  // This daemon's own heartbeats are too rare for its peer's timeout.
  nodes.add({"--peer-timeout", "1000"});
  Milestone finished;
  Job busy(nodes, {1, 1}, [&](Self& self) {
    const Words tensor(Memory::kShared, 32 << 20);
    do {
      tensor[0] = finished.count() != 0 ? 1 : 0;
      ASSERT_OK(sum_in_place(self.group, tensor));
    } while (tensor[0] == 0);
  });
  Job(nodes, {0, 1}, [](Self& self) {
    if (self.rank == 1) std::this_thread::sleep_for(5s);
    expect_working_sum(self);
  }).finish();
  finished.reach();
}

TEST(LiveDaemon, IsNotGivenUpWhenTheWholeMachineIsPaused) {
  Nodes nodes(2, kShortPeerTimeout);
  Milestone joined;
  Milestone resumed;
  Job job(nodes, {0, 1}, [&](Self& self) {
    joined.reach();
    if (self.rank == 1) resumed.await();
    expect_working_sum(self);
  });
  joined.await(2);
  const std::array all{&job[0], &job[1], &nodes[0].process(), &nodes[1].process()};
  for (const Process* process : all) process->freeze();
  std::this_thread::sleep_for(4s);
  for (const Process* process : all) process->signal(SIGCONT);
  resumed.reach();
}

TEST(LiveDaemon, IsNotGivenUpWhenTheMachineIsPausedWhileALinkOpens) {
  Nodes nodes(2, kShortPeerTimeout);
  Milestone joined;
  Milestone frozen;
  Job job(nodes, {0, 1}, [&](Self& self) {
    joined.reach();
    frozen.await();
    expect_working_sum(self);
  });
  joined.await(2);
  // Node 1 stops first and resumes last, so the link is half open throughout.
  nodes[1].process().freeze();
  job[1].freeze();
  frozen.reach();
  std::this_thread::sleep_for(200ms);
  job[0].freeze();
  nodes[0].process().freeze();
  std::this_thread::sleep_for(4s);
  nodes[0].process().signal(SIGCONT);
  job[0].signal(SIGCONT);
  std::this_thread::sleep_for(200ms);
  nodes[1].process().signal(SIGCONT);
  job[1].signal(SIGCONT);
}

TEST(RestartedDaemon, IsANewNodeThatTheSameProcessesJoinWithTheirMemory) {
  Nodes nodes(2);
  Milestone under_way;
  Milestone restarted;
  Job job(nodes, {0, 1}, [&](Self& self) {
    Words kept(Memory::kShared, 1000);
    kept.fill(input_of(self.rank));
    EXPECT_EQ(sum_until_it_fails(self, under_way, Memory::kShared), HUDDLE_ERROR_DAEMON_LOST);
    restarted.await();
    // The other node still has the old group, under the same name.
    const Self again = join_named(self, "world");
    ASSERT_OK(sum_in_place(again.group, kept));
    EXPECT_TRUE(kept.holds(sum_of(2)));
    EXPECT_OK(huddle_leave(again.group));
  });
  under_way.await(2);
  nodes[1].end_with(SIGKILL);
  Process successor({huddled_path(), "--socket", nodes[1].socket(), "--metrics", "off", "--listen",
                     concat("127.0.0.1:", nodes[1].control_port())});
  ASSERT_TRUE(eventually([&] { return successor.output().find("ready") != std::string::npos; }));
  restarted.reach();
  job.finish();
}

}  // namespace
}  // namespace huddle::harness
