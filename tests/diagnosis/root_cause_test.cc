#include <sched.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <thread>

#include "tests/diagnosis/fixture.h"

namespace huddle::harness {
namespace {

/// Waits until the status gives this root cause. From then on every answer must give it, and on a
/// machine that is not held up by other work, within a second.
void expect_root_cause(const Daemon& daemon, const std::string& cause) {
  const std::string line = "\njob \"train.py\" has waited [0-9.]+ s\\. root cause: " + cause + "\n";
  await_status(daemon, line);
  EXPECT_TRUE(eventually([&] {
    const Time asked = Clock::now();
    EXPECT_THAT(command(daemon, {"status"}), ContainsRegex(line));
    return Clock::now() - asked < std::chrono::seconds(1);
  }));
}

class RootCause : public DiagnosisTest {
 protected:
  void expect_on_all_nodes(const std::string& cause) {
    for (int node = 0; node < node_count(); ++node) expect_root_cause(nodes_[node], cause);
  }

  Nodes nodes_{node_count()};
  Pause pause_;
};

INSTANTIATE_TEST_SUITE_P(Diagnosis, RootCause, kOneNodeAndThree, placement_name);

TEST_P(RootCause, ASleepingRankOfAMeshIsNamedAndTheOthersAreItsVictims) {
  Job job(nodes_, GetParam(), [&](Self& self) {
    const Mesh mesh(self);
    mesh.steps(11);
    if (self.rank == 3) pause_.hold();
    mesh.steps(1);
  });
  pause_.await(1);
  expect_on_all_nodes(named(job, 3) + " has not called allreduce #12 in group \"mesh_tp\"");
  const std::string text = await_status(
      nodes_[0],
      "\n  rank 3 is asleep, and its last call was allreduce #11 in group \"mesh_dp\", ");
  EXPECT_THAT(text,
              HasSubstr("victim: rank 2 waits for rank 3 in allreduce #12 in group \"mesh_tp\""));
  EXPECT_THAT(text,
              HasSubstr("victim: rank 0 waits for rank 2 in allreduce #12 in group \"mesh_dp\""));
  EXPECT_THAT(text, ContainsRegex("missing: " + named(job, 2) + "[^\n]*; it is only a victim\n"));
  EXPECT_THAT(text, Not(HasSubstr("missing: rank 1")));

  const Json jobs = status_of(nodes_[0])["jobs"];
  ASSERT_EQ(jobs.size(), 1);
  EXPECT_EQ(jobs[0]["size"], 4);
  ASSERT_EQ(jobs[0]["root_cause"]["culprits"].size(), 1);
  EXPECT_EQ(jobs[0]["root_cause"]["culprits"][0]["pid"], job[3].pid());
  EXPECT_EQ(jobs[0]["root_cause"]["victims"].size(), 3);
  pause_.release();
}

TEST_P(RootCause, ARankThatIsStoppedInTheMiddleOfAWaitIsNamed) {
  Milestone stopped;
  Job job(nodes_, GetParam(), [&](Self& self) {
    const Mesh mesh(self);
    if (self.rank == 2) stopped.await();
    mesh.steps(3);
  });
  await_status(nodes_[0], "victim: rank 3 waits for rank 2");
  job[3].freeze();
  stopped.reach();
  expect_on_all_nodes(named(job, 3) + " has not called allreduce #1 in group \"mesh_dp\"");
  EXPECT_THAT(command(nodes_[0], {"status"}),
              HasSubstr("\n  rank 3 is stopped, and its last call"));
  job[3].signal(SIGCONT);
}

TEST_P(RootCause, TwoGroupsThatAreUsedInOppositeOrdersAreACycle) {
  Job job(nodes_, GetParam(), [&](Self& self) {
    if (self.rank % 3 == 0) {
      huddle_group* a = join_part(self, {0, 3}, "a");
      huddle_group* b = join_part(self, {0, 3}, "b");
      EXPECT_NE(sum_one(self.rank == 0 ? a : b), HUDDLE_OK);
    }
    EXPECT_NE(huddle_barrier(self.group, nullptr, nullptr), HUDDLE_OK);
  });
  expect_on_all_nodes(concat("a cycle: ", named(job, 0),
                             " waits in allreduce #1 in group \"a\", which rank 3 has not called; ",
                             named(job, 3),
                             " waits in allreduce #1 in group \"b\", which rank 0 has not called"));
  await_status(nodes_[0], "victims: ranks 1, 2 wait for rank 3 in barrier #1 in group \"world\"");
  job.kill(0);
}

/// One pass through a pipeline whose stages are the ranks. It returns the first failure.
huddle_status forward(const Self& self, bool skips_send = false) {
  if (const auto status = self.rank > 0 ? receive_one(self.group, self.rank - 1) : HUDDLE_OK)
    return status;
  return self.rank + 1 < self.size && !skips_send ? send_one(self.group, self.rank + 1) : HUDDLE_OK;
}

TEST_P(RootCause, ASkippedSendIsNamedFirstInItsCycle) {
  Job job(nodes_, GetParam(), [&](Self& self) {
    ASSERT_OK(forward(self));
    if (forward(self, /*skips_send=*/self.rank == 1) != HUDDLE_OK) return;
    EXPECT_NE(huddle_barrier(self.group, nullptr, nullptr), HUDDLE_OK);
  });
  expect_on_all_nodes(concat(
      "a cycle: ", named(job, 2),
      " waits in recv from rank 1 with tag 7 in group \"world\", which rank 1 "
      "has not sent; ",
      named(job, 1), " waits in barrier #1 in group \"world\", which rank 2 has not called"));
  job.kill(1);
}

TEST_P(RootCause, ASkippedSendIsNamedWhenItsRankHasGoneOnToOtherWork) {
  Job job(nodes_, GetParam(), [&](Self& self) {
    ASSERT_OK(forward(self, /*skips_send=*/self.rank == 1));
    if (self.rank != 1) return;
    pause_.hold();
    EXPECT_OK(send_one(self.group, 2));
  });
  pause_.await(1);
  expect_root_cause(nodes_[node_count() - 1],
                    named(job, 1) + " has not sent to rank 2 with tag 7 in group \"world\"");
  pause_.release();
}

TEST_P(RootCause, ASleepingOrStoppedStageOfAPipelineIsNamed) {
  Job job(nodes_, GetParam(), [&](Self& self) {
    ASSERT_OK(forward(self));
    if (self.rank == 2) pause_.hold();
    ASSERT_OK(forward(self));
    ASSERT_OK(forward(self));
  });
  pause_.await(1);
  const std::string cause =
      named(job, 2) + " has not received from rank 1 with tag 7 in group \"world\"";
  expect_on_all_nodes(cause);
  await_status(nodes_[0], "victim: rank 3 waits for rank 2 in recv from rank 2");
  job[2].freeze();
  expect_on_all_nodes(cause + "\n  rank 2 is stopped[^\n]*");
  job[2].signal(SIGCONT);
  pause_.release();
}

TEST_P(RootCause, AJobWithNoWorldIsFollowedFromNeighbourToNeighbour) {
  Job job(
      nodes_, GetParam(),
      [&](Self& self) {
        huddle_group* before =
            self.rank > 0 ? join_part(self, {self.rank - 1, self.rank}, "link") : nullptr;
        huddle_group* after =
            self.rank < 3 ? join_part(self, {self.rank, self.rank + 1}, "link") : nullptr;
        if (self.rank == 3) pause_.hold();
        for (huddle_group* group : {after, before}) {
          if (group == nullptr) continue;
          EXPECT_OK(sum_one(group));
          EXPECT_OK(huddle_leave(group));
        }
      },
      Job::Start::kUnjoined);
  pause_.await(1);
  expect_on_all_nodes(named(job, 3) + " has not called allreduce #1 in group \"link\"");
  pause_.release();
}

TEST_P(RootCause, CallsThatARankIsNotWaitingForDoNotMakeItAVictim) {
  Job job(nodes_, GetParam(), [&](Self& self) {
    const Mesh mesh(self);
    std::thread listener;
    huddle_request* early = nullptr;
    if (self.rank == 3) {
      listener = std::thread([&] { EXPECT_OK(receive_one(self.group, 0)); });
      await_status(nodes_[node_count() - 1], "rank 3's recv from rank 0");
      ASSERT_OK(huddle_barrier(mesh.dp, nullptr, &early));
      pause_.hold();
    }
    EXPECT_OK(sum_one(mesh.tp));
    EXPECT_OK(sum_one(self.group));
    if (self.rank == 0) {
      EXPECT_OK(send_one(self.group, 3));
    }
    if (self.rank == 1) {
      EXPECT_OK(huddle_barrier(mesh.dp, nullptr, nullptr));
    }
    if (self.rank != 3) return;
    finish(early);
    listener.join();
  });
  pause_.await(1);
  expect_on_all_nodes(named(job, 3) + " has not called allreduce #1 in group \"[a-z_]+\"");
  pause_.release();
}

TEST_P(RootCause, ATimeoutsErrorNamesTheRootCauseAfterTheRankThatItWaitedFor) {
  Milestone timed_out;
  Milestone in_place;
  Job job(nodes_, GetParam(), [&](Self& self) {
    const Mesh mesh(self);
    const huddle_call_options soon = with_timeout(300);
    const std::string root =
        "\\. root cause: rank 3 \\(pid [0-9]+ on [^)]+\\) has not called "
        "allreduce #1 in group \"mesh_tp\"\\. rank 3 is [a-z]+, and its first call";
    if (self.rank < 2) in_place.await();
    if (self.rank == 0) {
      expect_failure(sum_one(mesh.dp, &soon), HUDDLE_ERROR_TIMEOUT, 1,
                     "has not called it \\(rank 1 of this group is global rank 2\\)" + root);
      timed_out.reach();
    } else if (self.rank == 1) {
      // Rank 0 has been released by its timeout, and is still only a victim.
      timed_out.await();
      expect_failure(receive_one(self.group, 0, &soon), HUDDLE_ERROR_TIMEOUT, 0,
                     "has not sent to rank 1 with tag 7" + root);
      timed_out.reach();
    } else {
      if (self.rank == 3) timed_out.await(2);
      EXPECT_OK(sum_one(mesh.tp));
    }
    timed_out.await(2);
  });
  await_status(nodes_[0], "victim: rank 2 waits for rank 3");
  in_place.reach();
}

class SilentNode : public DiagnosisTest {};

TEST_F(SilentNode, IsTheRootCauseInAMeshAndInAPipeline) {
  for (const bool is_mesh : {true, false}) {
    Nodes nodes(3);
    Pause pause;
    Job job(nodes, {0, 1, 1, 2}, [&](Self& self) {
      const Mesh mesh(self);
      const auto step = [&] { return is_mesh ? mesh.step() : forward(self); };
      EXPECT_OK(step());
      pause.hold();
      for (int i = 0; i < 2; ++i) EXPECT_OK(step());
      EXPECT_OK(huddle_barrier(self.group, nullptr, nullptr));
    });
    pause.await(4);
    nodes[2].process().freeze();
    pause.release();
    for (const int node : {0, 1}) {
      expect_root_cause(
          nodes[node],
          named(job, 3) + " is on a silent node, whose daemon does not answer in [^\n]*");
    }
    nodes[2].process().signal(SIGCONT);
  }
}

class Culprit : public DiagnosisTest {
 protected:
  /// Rank 1 runs `hang` until its argument returns true, while rank 0 waits for it.
  void expect_state(const std::string& state,
                    const std::function<void(const std::function<bool()>&)>& hang) {
    Nodes nodes(1);
    Milestone seen;
    Job job(nodes, {0, 0}, [&](Self& self) {
      if (self.rank == 1) hang([&] { return seen.count() != 0; });
      EXPECT_OK(sum_one(self.group));
    });
    await_status(nodes[0], "\n  rank 1 is " + state + ", and its first call is still to come");
    seen.reach();
  }
};

TEST_F(Culprit, ThatComputesOnAnotherThreadIsComputing) {
  expect_state("computing", [](const auto& is_over) {
    std::thread([&] {
      for (const Time end = Clock::now() + kWaitTimeout; !is_over() && Clock::now() < end;) {
      }
    }).join();
  });
}

// The parent of a vfork is in the same uninterruptible sleep as a process that waits for a disk.
TEST_F(Culprit, ThatSleepsUninterruptiblyIsInDiskWait) {
  expect_state("in disk wait", [](const auto& is_over) {
    const long child =
        syscall(SYS_clone, CLONE_VFORK | SIGCHLD, nullptr, nullptr, nullptr, nullptr);
    if (child == 0) _exit(eventually(is_over) ? 0 : 1);
    waitpid(static_cast<pid_t>(child), nullptr, 0);
  });
}

TEST_F(Culprit, ThatLingersAfterItsTimeoutIsNoLongerAVictim) {
  Nodes nodes(1);
  Pause pause;
  Job job(nodes, {0, 0}, [&](Self& self) {
    const Self optional = join_named(self, "optional");
    if (self.rank == 0) {
      const huddle_call_options soon = with_timeout(100);
      EXPECT_EQ(sum_one(optional.group, &soon), HUDDLE_ERROR_TIMEOUT);
      pause.hold();
    }
    EXPECT_OK(sum_one(self.group));
  });
  pause.await(1);
  expect_root_cause(nodes[0], named(job, 0) + " has not called allreduce #1 in group \"world\"");
  pause.release();
}

TEST_F(Culprit, ThatWaitsOnlyOnAnotherThreadComesFirstInItsCycle) {
  Nodes nodes(1);
  Pause pause;
  Job job(nodes, {0, 0}, [&](Self& self) {
    const Self saving = join_named(self, "saving");
    std::thread saver;
    if (self.rank == 0) {
      saver = std::thread([&] { EXPECT_OK(sum_one(saving.group)); });
      pause.hold();
    }
    EXPECT_OK(sum_one(self.group));
    if (self.rank == 0) return saver.join();
    EXPECT_OK(sum_one(saving.group));
  });
  await_status(nodes[0],
               "a cycle: " + named(job, 1) +
                   " waits in [^;]* which rank 0 has not called;.*\n  rank 0 waits only on "
                   "another thread.*\n  rank 0 is asleep");
  pause.release();
}

}  // namespace
}  // namespace huddle::harness
