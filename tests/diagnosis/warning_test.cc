#include <thread>

#include "tests/diagnosis/fixture.h"

namespace huddle::harness {
namespace {

class Warning : public DiagnosisTest {
 protected:
  void await_printed(const std::string& pattern, std::ptrdiff_t times = 1) const {
    EXPECT_TRUE(eventually([&] { return occurrences(printed(), pattern) >= times; }))
        << pattern << " is not in:\n"
        << printed();
  }

  /// Lets the job end. It must have printed no other cause, and once that it has moved on.
  void finish_with_only_cause(Job& job, const std::string& line) {
    pause_.release();
    job.finish();
    EXPECT_EQ(occurrences(printed(), "root cause"), occurrences(printed(), line)) << printed();
    EXPECT_EQ(occurrences(printed(), "has moved on"), 1) << printed();
  }

  const Variable warn_after_{"HUDDLE_WARN_AFTER", "1"};
  Pause pause_;
};

INSTANTIATE_TEST_SUITE_P(Diagnosis, Warning, kOneNodeAndThree, placement_name);

TEST_P(Warning, IsPrintedOnceForTheJobAtGrowingIntervalsAndThenThatItHasMovedOn) {
  Nodes nodes(node_count());
  Job job(nodes, GetParam(), [&](Self& self) {
    capture_errors();
    const Mesh mesh(self);
    mesh.steps(2);
    if (self.rank == 3) pause_.hold();
    mesh.steps(2);
  });
  const std::string line =
      "job \"train.py\" has waited ([0-9]+) s\\. root cause: " + named(job, 3) +
      " has not called allreduce #3 in group \"mesh_tp\"\n";
  await_printed("huddle: " + line, 3);
  EXPECT_THAT(command(nodes[0], {"status", "--check"}, 1), ContainsRegex("^" + line));
  EXPECT_THAT(
      command(nodes[0], {"top", "-n", "1"}),
      ContainsRegex("STATE\ntrain.py [^\n]* stuck for [0-9]+ s: " + named(job, 3) + "[^\n]*\n\n$"));
  EXPECT_TRUE(eventually([&] { return records().size() == 1; })) << "a stuck job is recorded";
  pause_.release();
  job.finish();

  const std::string text = printed();
  const std::regex expression(line);
  int least = 1;
  for (std::sregex_iterator it(text.begin(), text.end(), expression), end; it != end; ++it) {
    const int waited = std::stoi(it->str(1));
    EXPECT_GE(waited, least) << text;
    least = 2 * waited;
  }
  EXPECT_EQ(occurrences(text, "root cause"), occurrences(text, line)) << text;
  EXPECT_EQ(occurrences(text, "huddle: job \"train.py\" has moved on after [0-9]+ s\n"), 1) << text;
  EXPECT_TRUE(eventually([&] { return records().empty(); })) << "it has not failed";
  EXPECT_EQ(command(nodes[0], {"status", "--check"}), "no job is stuck\n");
}

TEST_P(Warning, BlamesNoVictimThatIsStillCatchingUpAfterTheJobHasMovedOn) {
  const Variable longer("HUDDLE_WARN_AFTER", "4");
  Nodes nodes(node_count());
  Job job(nodes, GetParam(), [&](Self& self) {
    capture_errors();
    const Mesh mesh(self);
    if (self.rank == 3) pause_.hold();
    EXPECT_OK(sum_one(mesh.tp));
    if (self.rank == 2) std::this_thread::sleep_for(std::chrono::seconds(1));
    EXPECT_OK(sum_one(mesh.dp));
  });
  const std::string line = "root cause: " + named(job, 3);
  await_printed(line);
  finish_with_only_cause(job, line);
}

TEST_P(Warning, IsNotPrintedForReceivesThatIdleButIsOnceTheirSenderIsStopped) {
  Nodes nodes(node_count());
  Job job(nodes, GetParam(), [&](Self& self) {
    capture_errors();
    if (self.rank != 0) {
      EXPECT_OK(receive_one(self.group, self.rank == 3 ? HUDDLE_ANY_SOURCE : 0));
      return;
    }
    pause_.hold();
    for (int rank = 1; rank < self.size; ++rank) EXPECT_OK(send_one(self.group, rank));
  });
  await_status(nodes[0], "has waited ([3-9]|[0-9]{2,}) s.*the job may just be idle");
  EXPECT_EQ(printed(), "");
  EXPECT_EQ(command(nodes[0], {"status", "--check"}), "no job is stuck\n");
  job[0].freeze();
  await_printed("root cause: " + named(job, 0) + " has not sent to .*\n  rank 0 is stopped");
  job[0].signal(SIGCONT);
  pause_.release();
}

TEST_P(Warning, IsPrintedForACycleOfReceivesButNotForOneOfListeningThreads) {
  Nodes nodes(node_count());
  Job job(nodes, GetParam(), [&](Self& self) {
    capture_errors();
    const int next = (self.rank + 1) % self.size;
    std::thread listener([&] { EXPECT_OK(receive_one(self.group, next)); });
    pause_.hold();
    EXPECT_OK(send_one(self.group, (self.rank + self.size - 1) % self.size));
    listener.join();
    EXPECT_NE(receive_one(self.group, next), HUDDLE_OK);
  });
  await_status(nodes[0], "has waited ([3-9]|[0-9]{2,}) s.*the job may just be idle");
  EXPECT_EQ(printed(), "");
  pause_.release();
  await_printed("root cause: a cycle: " + named(job, 0) + " waits in recv from rank 1");
  job.kill(0);
  job.finish();
  EXPECT_THAT(printed(), Not(HasSubstr("moved on")));
}

TEST_F(Warning, IsNeverPrintedIfItIsTurnedOffAndTheCheckThenTakesItsOwnLimit) {
  Nodes nodes(1);
  const Variable never("HUDDLE_WARN_AFTER", "-1");
  Job job(nodes, {0, 0}, [&](Self& self) {
    capture_errors();
    if (self.rank == 1) pause_.hold();
    EXPECT_OK(sum_one(self.group));
  });
  await_status(nodes[0], "has waited ([2-9]|[0-9]{2,}) s");
  EXPECT_EQ(printed(), "");
  EXPECT_EQ(command(nodes[0], {"status", "--check"}), "no job is stuck\n");
  const Variable impatient("HUDDLE_WARN_AFTER", "1.5");
  EXPECT_THAT(command(nodes[0], {"status", "--check"}, 1), HasSubstr("root cause: rank 1"));
  pause_.release();
}

TEST_F(Warning, NamesARankThatHasNotJoinedTheFirstGroup) {
  for (const int late : {0, 2}) {
    Nodes nodes(1);
    Pause pause;
    Job job(
        nodes, {0, 0, 0},
        [&](Self& self) {
          capture_errors();
          if (self.rank == late) pause.hold();
          EXPECT_OK(huddle_join(nullptr, &self.group));
        },
        Job::Start::kUnjoined);
    await_printed(concat("root cause: rank ", late, " has not joined group \"world\"\n"));
    pause.release();
  }
  EXPECT_EQ(occurrences(printed(), "has moved on"), 2) << printed();
}

TEST_P(Warning, FollowsJoinsToTheRankThatIsLateForAMesh) {
  Nodes nodes(node_count());
  Job job(nodes, GetParam(), [&](Self& self) {
    capture_errors();
    if (self.rank == 3) pause_.hold();
    Mesh(self).steps(1);
  });
  const std::string line =
      "root cause: " + named(job, 3) + " has not joined group \"mesh_[dt]p\"\n";
  await_printed(line + ".*\n(  victim.*\n){3}");
  EXPECT_THAT(command(nodes[0], {"status", "--check"}, 1), ContainsRegex(line));
  finish_with_only_cause(job, line);
}

TEST_P(Warning, IsPrintedForADeadlockBesideAnOlderReceiveThatIdles) {
  Nodes nodes(node_count());
  Job job(nodes, GetParam(), [&](Self& self) {
    capture_errors();
    if (self.rank == 0) return Milestone().await();
    if (self.rank != 3) pause_.hold();
    EXPECT_NE(receive_one(self.group, self.rank == 3 ? 0 : 3 - self.rank), HUDDLE_OK);
  });
  await_status(nodes[0], "has waited [1-9][0-9]* s.*the job may just be idle");
  pause_.release();
  await_printed("root cause: a cycle: " + named(job, 1) + " waits in recv from rank 2");
  job.kill(0);
}

TEST_F(Warning, NamesAFrozenDaemonWhenNoOtherDaemonCan) {
  Nodes nodes(1);
  Job job(nodes, {0, 0, 0}, [&](Self& self) {
    capture_errors();
    pause_.hold();
    expect_working_sum(self, 3'000'000, Memory::kShared);
  });
  pause_.await(3);
  nodes[0].process().freeze();
  pause_.release();
  await_printed(
      "root cause: the daemon at .* is frozen, and holds up allreduce #1 in group \"world\"");
  nodes[0].process().signal(SIGCONT);
  job.finish();
  EXPECT_EQ(occurrences(printed(), "has moved on"), 1) << printed();
}

TEST_F(Warning, DoesNotKillARankWhoseErrorsGoToAClosedPipe) {
  Nodes nodes(1);
  Job job(nodes, {0, 0}, [&](Self& self) {
    std::array<int, 2> ends{};
    ASSERT_EQ(pipe(ends.data()), 0);
    dup2(ends[1], STDERR_FILENO);
    close(ends[0]);
    signal(SIGPIPE, SIG_DFL);
    if (self.rank == 1) pause_.hold();
    EXPECT_OK(sum_one(self.group));
  });
  EXPECT_TRUE(
      eventually([&] { return occurrences(nodes[0].process().output(), "root cause") >= 2; }));
  pause_.release();
}

TEST_F(Warning, ALimitThatIsNoNumberFailsTheJoin) {
  const Variable mistake("HUDDLE_WARN_AFTER", "1m");
  run(
      {0},
      [](Self& self) {
        expect_failure(huddle_join(nullptr, &self.group), HUDDLE_ERROR_ARGUMENT, -1,
                       "HUDDLE_WARN_AFTER is \"1m\", but must be a number of seconds");
      },
      Job::Start::kUnjoined);
}

}  // namespace
}  // namespace huddle::harness
