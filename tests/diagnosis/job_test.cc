// Which groups make up a job, and how two jobs are told apart.
#include "tests/diagnosis/fixture.h"

namespace huddle::harness {
namespace {

class Jobs : public DiagnosisTest {};

TEST_F(Jobs, TwoWithOneNameAreToldApartInStatusTopTracesAndMetrics) {
  Nodes nodes(1);
  Pause pause;
  const auto body = [&](bool hangs) {
    return [&, hangs](Self& self) {
      const Mesh mesh(self);
      mesh.steps(2);
      if (!hangs || self.rank == 1) pause.hold();
      mesh.steps(1);
    };
  };
  Job stuck(nodes, {0, 0, 0, 0}, body(true));
  const Job healthy(nodes, {0, 0, 0, 0}, body(false));
  pause.await(5);
  EXPECT_EQ(occurrences(await_status(nodes[0], "root cause: " + named(stuck, 1)), "root cause"), 1);

  const Json status = status_of(nodes[0]);
  ASSERT_EQ(status["jobs"].size(), 2);
  EXPECT_TRUE(status["jobs"][1]["root_cause"].is_null());
  const std::string table = command(nodes[0], {"top", "-n", "1"});
  EXPECT_EQ(occurrences(table, "\ntrain.py "), 2) << table;
  for (const Json& job : status["jobs"]) {
    const std::string id = job["id"];
    EXPECT_EQ(std::ranges::count(status["groups"], id,
                                 [](const Json& it) { return it["job_id"].get<std::string>(); }),
              5);
    EXPECT_THAT(table, ContainsRegex(id + " +[0-9]+ +4 +1 +5 "));
    EXPECT_EQ(nodes[0].metric("huddle_group_ranks", {"job_name=\"train.py\"", "job_id=\"" + id}),
              12);
    EXPECT_TRUE(nodes[0].find_metric(
        "huddle_rank_lateness_seconds_total",
        {"job_id=\"" + id, "group=\"mesh_dp\"", ",rank=\"1\"", "global_rank=\"3\""}));
    const std::string trace = command(nodes[0], {"trace", "--job", id});
    EXPECT_EQ(occurrences(trace, "in job train.py"), 5);
    EXPECT_EQ(occurrences(trace, id), 5);
  }
  pause.release();
}

TEST_F(Jobs, KeepTheirGlobalRanksThroughASplitAJoinWithoutMembersAndAShrink) {
  Nodes nodes(2);
  Pause pause;
  Job job(nodes, {0, 0, 1, 0}, [&](Self& self) {
    huddle_group* split = nullptr;
    ASSERT_OK(huddle_split(self.group, self.rank % 2, -self.rank, "split", &split));
    if (self.rank >= 2) {
      huddle_join_options options = HUDDLE_JOIN_OPTIONS_INIT;
      options.rank = self.rank - 2;
      options.size = 2;
      options.name = "key";
      options.label = self.rank == 2 ? "bare" : "only rank 0's label counts";
      huddle_group* bare = nullptr;
      ASSERT_OK(huddle_join(&options, &bare));
    }
    EXPECT_OK(huddle_barrier(self.group, nullptr, nullptr));
    if (self.rank == 1) _exit(0);
    expect_shrink_to(self, {0, 2, 3});
    pause.hold();
  });
  pause.await(3);
  const Json status = status_of(nodes[0]);
  ASSERT_EQ(status["jobs"].size(), 1);
  std::set<std::string> groups;
  for (const Json& it : status["groups"])
    groups.insert(it["name"].get<std::string>() + it["global_ranks"].dump());
  EXPECT_THAT(groups, testing::UnorderedElementsAre("world[0,1,2,3]", "split[2,0]", "split[3,1]",
                                                    "bare[2,3]", "world[0,2,3]"));
  pause.release();
}

TEST_F(Jobs, AreNamedByTheSchedulerOrElseAfterTheirProgram) {
  Nodes nodes(1);
  const Variable unnamed("HUDDLE_JOB", "");
  for (const auto& [given, shown] :
       {std::pair("sweep-7", "sweep-7"), {"bash", "operations_test"}}) {
    const Variable name("SLURM_JOB_NAME", given);
    const Variable id("SLURM_JOB_ID", "8141");
    Job(nodes, {0}, [&, shown = shown](Self&) {
      EXPECT_THAT(
          command(nodes[0], {"status"}),
          ContainsRegex(concat("job \"", shown, "\" [^\n]*, Slurm 8141\\): 1 rank in 1 group on")));
    }).finish();
  }
}

TEST_F(Jobs, AStuckWorldHasTheAlertsSeriesBehindHundredsOfNewerGroups) {
  Nodes nodes(1);
  Pause pause;
  Job job(nodes, {0, 0}, [&](Self& self) {
    if (self.rank == 1) {
      for (int i = 0; i < 260; ++i) join_part(self, {1}, "own");
      pause.hold();
    }
    EXPECT_OK(sum_one(self.group));
  });
  pause.await(1);
  EXPECT_EQ(nodes[0].metric("huddle_groups_unlisted"), 5);
  EXPECT_TRUE(eventually([&] {
    return nodes[0].find_metric("huddle_group_oldest_collective_age_seconds", {"group=\"world\""}) >
           1;
  }));
  pause.release();
}

}  // namespace
}  // namespace huddle::harness
