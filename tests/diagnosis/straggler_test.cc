#include <random>

#include "tests/diagnosis/fixture.h"

namespace huddle::harness {
namespace {

class JobStraggler : public DiagnosisTest {};

INSTANTIATE_TEST_SUITE_P(Diagnosis, JobStraggler, kOneNodeAndThree, placement_name);

TEST_P(JobStraggler, IsNamedWithItsCostAndTheRankThatItMakesLateIsNot) {
  Nodes nodes(node_count());
  Pause pause;
  Job job(nodes, GetParam(), [&](Self& self) {
    const Mesh mesh(self);
    for (int step = 0; step < 30; ++step) {
      usleep(self.rank == 3 ? 60'000 : 10'000);
      // One checkpoint must not hide it.
      if (self.rank == 3 && step == 5) usleep(900'000);
      mesh.steps(1);
    }
    pause.hold();
  });
  pause.await(4);
  for (int node = 0; node < node_count(); ++node) {
    const Json status = status_of(nodes[node]);
    const Json& straggler = status["jobs"][0]["straggler"];
    EXPECT_EQ(straggler["rank"], 3) << status["jobs"];
    EXPECT_GT(straggler["cost"], 1.0);
    EXPECT_LT(straggler["cost"], straggler["span"]);
    for (const Json& group : status["groups"]) {
      if (!group["straggler"].is_null()) {
        EXPECT_EQ(group["straggler"]["global_rank"], 3) << group;
      }
    }
    const std::string text = command(nodes[node], {"status"});
    EXPECT_THAT(text,
                ContainsRegex("straggler: " + named(job, 3) +
                              " has cost the job [0-9.]+ s of the last [0-9.]+ s \\([0-9]+%\\)"));
    EXPECT_EQ(occurrences(text, "straggler"), 1);
  }
  pause.release();
}

class NoStraggler : public DiagnosisTest {
 protected:
  /// `work` gives each rank's time in microseconds before each step's collective.
  static void expect_none(int steps, const std::function<int(int rank, int step)>& work) {
    Nodes nodes(1);
    Pause pause;
    Job job(nodes, {0, 0, 0}, [&](Self& self) {
      for (int step = 0; step < steps; ++step) {
        usleep(work(self.rank, step));
        ASSERT_OK(sum_one(self.group));
      }
      pause.hold();
    });
    pause.await(3);
    EXPECT_THAT(command(nodes[0], {"status"}), Not(HasSubstr("straggler")));
    pause.release();
  }
};

TEST_F(NoStraggler, ForOneCheckpoint) {
  expect_none(20, [](int rank, int step) { return rank == 0 && step == 10 ? 700'000 : 10'000; });
}

TEST_F(NoStraggler, ForAFewMillisecondsInEachStep) {
  expect_none(40, [](int rank, int) { return rank == 1 ? 23'000 : 20'000; });
}

TEST_F(NoStraggler, WhenOneRankIsMerelyEarly) {
  expect_none(20, [](int rank, int) { return rank == 0 ? 0 : 40'000 + 1000 * rank; });
}

TEST_F(NoStraggler, WhenTheEarlyRankOverlapsItsCallWithWork) {
  Nodes nodes(1);
  Pause pause;
  Job job(nodes, {0, 0}, [&](Self& self) {
    for (int step = 0; step < 15; ++step) {
      huddle_request* request = nullptr;
      if (self.rank == 1) usleep(40'000);
      ASSERT_OK(huddle_barrier(self.group, nullptr, &request));
      if (self.rank == 0) usleep(45'000);
      finish(request);
    }
    pause.hold();
  });
  pause.await(2);
  EXPECT_THAT(command(nodes[0], {"status"}), Not(HasSubstr("straggler")));
  pause.release();
}

TEST_F(NoStraggler, ForTheLastStageOfAPipelineThatIsLateForEachBarrier) {
  Nodes nodes(2);
  Pause pause;
  Job job(nodes, {0, 1}, [&](Self& self) {
    for (int step = 0; step < 15; ++step) {
      if (self.rank == 1) {
        ASSERT_OK(receive_one(self.group, 0));
      }
      usleep(30'000);
      if (self.rank == 0) {
        ASSERT_OK(send_one(self.group, 1));
      }
      ASSERT_OK(huddle_barrier(self.group, nullptr, nullptr));
    }
    pause.hold();
  });
  pause.await(2);
  EXPECT_THAT(command(nodes[0], {"status"}), Not(HasSubstr("straggler")));
  pause.release();
}

// The runs differ in their shape, their length and their jitter, and 20 run at once.
TEST_F(NoStraggler, AmongAHundredHealthyRunsWithJitter) {
  constexpr int kAtOnce = 20;
  const std::array<Placement, 5> placements{
      {{0, 0}, {0, 1}, {0, 1, 2}, {0, 0, 0, 0}, {0, 1, 1, 2}}};
  Nodes nodes(3);
  for (int first = 0; first < 100; first += kAtOnce) {
    Pause pause;
    std::deque<Job> jobs;
    int ranks = 0;
    for (int number = first; number < first + kAtOnce; ++number) {
      const Placement& placement = placements[number % placements.size()];
      ranks += static_cast<int>(placement.size());
      jobs.emplace_back(nodes, placement, [&](Self& self) {
        std::mt19937 random(number * 8 + self.rank);
        const int most = std::array{2'000, 5'000, 20'000, 60'000}[number % 4];
        std::optional<Mesh> mesh;
        if (self.size == 4) mesh.emplace(self);
        for (int step = 0; step < (number % 3 + 1) * 400'000 / most; ++step) {
          usleep(random() % most);
          ASSERT_OK(mesh ? mesh->step() : sum_one(self.group));
        }
        pause.hold();
      });
    }
    pause.await(ranks);
    int running = 0;
    for (const Json& job : Json(status_of(nodes[0])["jobs"])) {
      running += job["state"] == "running" ? 1 : 0;
      EXPECT_TRUE(job["straggler"].is_null()) << job;
    }
    EXPECT_EQ(running, kAtOnce);
    pause.release();
  }
}

}  // namespace
}  // namespace huddle::harness
