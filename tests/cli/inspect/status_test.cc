#include "tests/harness/inspect.h"
#include "tests/harness/skip.h"

namespace huddle::harness {
namespace {

TEST(Status, NamesTheRanksThatACallWaitsForOnAnyNodeAndWhatTheyLastDid) {
  Nodes nodes(2);
  Pause pause;
  Job job(nodes, {0, 0, 1, 1}, [&](Self& self) {
    expect_working_sum(self);
    int word = 0;
    if (self.rank == 3) {
      EXPECT_OK(huddle_recv(self.group, &word, 1, HUDDLE_INT32, 2, 7, {}, {}, {}));
    }
    if (self.rank == 2) {
      pause.hold();
      EXPECT_OK(huddle_send(self.group, &word, 1, HUDDLE_INT32, 3, 7, {}, {}));
    }
    EXPECT_OK(huddle_barrier(self.group, nullptr, nullptr));
  });
  pause.await(1);
  Json group;
  EXPECT_TRUE(eventually([&] {
    group = group_on(nodes[0]);
    return group["oldest_collective"]["missing"] == Json{2, 3} &&
           group["oldest_collective"]["age"] > 0.3 &&
           group["ranks"][3]["sends_and_receives_in_flight"] == 1;
  })) << group;
  EXPECT_EQ(group["ranks"][2]["pid"], job[2].pid());
  EXPECT_GT(group["nodes"][1]["links"][0]["bytes_sent"], 4000);

  for (const int node : {0, 1}) {
    const std::string text = command(nodes[node], {"status"});
    EXPECT_THAT(text, HasSubstr("4 ranks on 2 nodes, running"));
    EXPECT_THAT(text, HasSubstr("barrier #2 has been waiting for "));
    EXPECT_THAT(text, ContainsRegex(concat("missing: rank 2 \\(pid ", job[2].pid(),
                                           " on [^\n]*last call was allreduce #1, ")));
    EXPECT_THAT(text,
                ContainsRegex("missing: rank 3 [^\n]*last call was recv from rank 2 with tag 7"));
    EXPECT_THAT(text, HasSubstr("rank 3's recv from rank 2 with tag 7 has been waiting for "));
    EXPECT_THAT(text, ContainsRegex("link from node 1 [^\n]* round trip"));
    EXPECT_THAT(text, Not(HasSubstr("straggler")));
  }
  EXPECT_EQ(nodes[0].metric("huddle_group_calls_in_flight"), 1);
  EXPECT_GT(nodes[0].metric("huddle_group_oldest_collective_age_seconds"), 0.3);
  pause.release();
}

TEST(Status, NamesANodeThatDoesNotAnswerAndLeavesItsGroupAlone) {
  Nodes nodes(2, {"--peer-timeout", "600"});
  Pause pause;
  Job job(nodes, {0, 1}, [&](Self& self) {
    pause.hold();
    expect_working_sum(self);
  });
  pause.await(2);
  nodes[1].process().freeze();
  EXPECT_THAT(command(nodes[0], {"status"}),
              ContainsRegex("silent: the daemon of rank 1 .* does not answer"));
  EXPECT_THAT(command(nodes[1], {"status"}, 1), HasSubstr("does not answer. It may be frozen"));
  EXPECT_THAT(command(nodes[0], {"doctor"}, 1),
              ContainsRegex("FAIL  peers .* has been silent for"));
  nodes[1].process().signal(SIGCONT);
  pause.release();
}

TEST(Status, GivesTheCauseAfterAFailedGroupHasGone) {
  Nodes nodes(1);
  Pause pause;
  Job job(nodes, {0, 0}, [&](Self& self) {
    if (self.rank == 1) pause.hold();
    EXPECT_EQ(huddle_barrier(self.group, nullptr, nullptr), HUDDLE_ERROR_RANK_LOST);
  });
  pause.await(1);
  job.kill(1);
  job.finish();
  for (int i = 0; i < 6; ++i) command(nodes[0], {"doctor"});
  EXPECT_TRUE(eventually([&] { return nodes[0].metric("huddle_groups") == 0; }));
  EXPECT_THAT(command(nodes[0], {"status"}),
              ContainsRegex("no group is running.*failed [^\n]* ago\n  cause: rank 1 .* died.*and "
                            "2 more past groups"));
}

TEST(Status, ShowsARankThatIsStillJoining) {
  Nodes nodes(1);
  Pause pause;
  Job job(
      nodes, {0, 0},
      [&](Self& self) {
        if (self.rank == 1) pause.hold();
        EXPECT_OK(huddle_join(nullptr, &self.group));
        EXPECT_OK(huddle_barrier(self.group, nullptr, nullptr));
      },
      Job::Start::kUnjoined);
  EXPECT_TRUE(eventually([&] { return status_of(nodes[0])["joining"].size() == 1; }));
  EXPECT_THAT(command(nodes[0], {"status"}),
              HasSubstr(concat("in their store:\n  pid ", job[0].pid())));
  pause.release();
  job.finish();
  EXPECT_EQ(status_of(nodes[0])["joining"], Json::array());
}

TEST(Status, ShowsAnotherUserNothingOfAGroup) {
  REQUIRE_ROOT_OR_SKIP();
  Nodes nodes(1);
  nodes[0].open_to_all();
  Job(nodes, {0}, [&](Self& self) {
    EXPECT_OK(huddle_leave(join_named(self, "over").group));
    using enum shm::Inspect::Purpose;
    for (const auto purpose : {kStatus, kReport, kTrace}) {
      const auto groups_seen = [&] {
        RawClient client(nodes[0]);
        client.ask(shm::Inspect{purpose});
        const shm::Mapping answer(client.channel.take_descriptor());
        return decode<shm::DaemonStatus>({reinterpret_cast<char*>(answer.data()), answer.size()})
            .groups.size();
      };
      EXPECT_EQ(groups_seen(), 2);
      Process other_user([&] {
        become(kOtherUser);
        EXPECT_EQ(groups_seen(), 0);
      });
      EXPECT_EQ(other_user.wait(), 0) << other_user.output();
    }
  }).finish();
}

TEST(Status, FindsAPrivateDaemonWhichTopDoesNotKeepAlive) {
  if (access("/run/huddle/huddled.sock", F_OK) == 0) {
    GTEST_SKIP() << "the rank would use this machine's Huddle service";
  }
  const TempDir directory;
  const Environment environment{
      {"TMPDIR", directory.path()}, {"HUDDLE_SOCKET", ""}, {"HUDDLE_JOB", "found"}};
  Pause pause;
  Process rank(
      [&] {
        const std::string store = "file://" + directory.path();
        huddle_join_options options = HUDDLE_JOIN_OPTIONS_INIT;
        options.size = 1;
        options.name = "found";
        options.store_url = store.c_str();
        huddle_group* group = nullptr;
        ASSERT_OK(huddle_join(&options, &group));
        pause.hold();
      },
      environment);
  pause.await(1);
  Process top({command_path(), "top", "-d", "0.1"}, environment);
  // The private daemons of other tests may be listed too.
  EXPECT_TRUE(eventually([&] {
    const std::string output = top.output();
    return testing::Value(output, ContainsRegex("\nfound [^\n]* 0.00 +0 B  running\n"));
  }));
  Process status({command_path(), "status"}, environment);
  status.wait();
  EXPECT_THAT(status.output(), HasSubstr(concat("private daemon at @huddle-", geteuid(), "/")));
  pause.release();
  EXPECT_EQ(rank.wait(), 0);
  EXPECT_TRUE(eventually(
      [&] { return access((directory / concat("huddle-", geteuid())).c_str(), F_OK) != 0; }));
  top.signal(SIGINT);
  EXPECT_EQ(top.wait(), 0);
}

TEST(Status, SaysWhenNoDaemonListensWhereItWasToldToLook) {
  const TempDir directory;
  for (const char* verb : {"status", "trace"}) {
    Process process({command_path(), verb, "--socket", directory / "none"});
    EXPECT_EQ(process.wait(), 1);
    EXPECT_EQ(process.output(), "huddle: no daemon listens at " + directory / "none" +
                                    ". Without --socket and HUDDLE_SOCKET, the usual places are "
                                    "tried. If its job has failed, `huddle report` says why\n");
  }
}

TEST(Names, StayPlainTextInTheTerminalJsonTracesAndLogs) {
  Nodes nodes(1);
  Job(
      nodes, {0},
      [&](Self& self) {
        setenv("HUDDLE_JOB", kOddName, 1);
        const Self odd = join_named(self, kOddName);
        expect_working_sum(odd);
        EXPECT_THAT(command(nodes[0], {"status"}), HasSubstr(kOddNameShown));
        EXPECT_THAT(command(nodes[0], {"top", "-n", "1"}), HasSubstr(kOddNameShown));
        EXPECT_EQ(group_on(nodes[0])["name"], kOddNameShown);
        EXPECT_EQ(group_on(nodes[0])["job"], kOddNameShown);
        const Json trace = Json::parse(command(nodes[0], {"trace", "--group", kOddName}));
        EXPECT_THAT(trace["traceEvents"][0]["args"]["name"], testing::Truly([](const Json& name) {
                      return name.get<std::string>().starts_with(kOddNameShown);
                    }));
        EXPECT_OK(huddle_leave(odd.group));
      },
      Job::Start::kUnjoined)
      .finish();
  EXPECT_THAT(nodes[0].process().output(), HasSubstr(concat(kOddNameShown, "\" started")));
}

}  // namespace
}  // namespace huddle::harness
