// Tests of reloading and stopping the daemon. tests/package/machine does the same under systemd.
#include "tests/harness/inspect.h"
#include "tests/libclient/lane/fixture.h"

namespace huddle::harness {
namespace {

void reload(Daemon& daemon, const PrivateFile& config, const std::string& text,
            const char* status) {
  const std::vector<std::string> labels{concat("status=\"", status, "\"")};
  const double before = daemon.metric("huddle_config_reloads_total", labels);
  std::ofstream(config.path()) << text;
  daemon.process().signal(SIGHUP);
  EXPECT_TRUE(
      eventually([&] { return daemon.metric("huddle_config_reloads_total", labels) > before; }));
}

void await_log(Daemon& daemon, const std::string& words) {
  EXPECT_TRUE(eventually([&] {
    return daemon.process().output().find(words) != std::string::npos;
  })) << daemon.process().output();
}

TEST(Reload, AppliesQuotasAndRulesWhileGroupsRunAndABadOneChangesNothing) {
  const PrivateFile config("");
  Nodes nodes(2, {"--config", config.path()});
  const auto quota = [&] { return status_of(nodes[0])["users"][0]["groups"]["quota"]; };
  Pause pause;
  Job job(nodes, {0, 1}, [&](Self& self) {
    pause.hold();
    expect_working_sum(self);
    const Self later = join_named(self, "later");
    expect_working_sum(later);
    EXPECT_OK(huddle_leave(later.group));
  });
  pause.await(2);
  EXPECT_EQ(quota(), 8192);
  reload(nodes[0], config,
         "peer_timeout = 20\n[quotas]\ngroups = 2\n[[rules]]\ncollective = 'allreduce'\nalgorithm "
         "= 'ring'",
         "ok");
  EXPECT_EQ(quota(), 2);
  await_log(nodes[0], "the new peer_timeout takes effect only at a restart");

  reload(nodes[0], config, "[quotas]\ngroups = 1\nmemory = 'plenty'", "refused");
  await_log(nodes[0], "kept the running settings: " + config.path() + ":3: memory");
  EXPECT_EQ(quota(), 2);
  pause.release();
  job.finish();
  for (const char* algorithm : {"algorithm=\"ring\"", "algorithm=\"recursive_doubling\""}) {
    EXPECT_EQ(nodes[0].metric("huddle_operation_duration_seconds_count", {algorithm}), 1);
  }
}

TEST(Start, OnlyWarnsOfAUserWhoHasGone) {
  const PrivateFile config("[users.no-such-user]\nweight = 2");
  Daemon daemon({"--config", config.path()});
  EXPECT_THAT(daemon.process().output(), ContainsRegex("warning: .*:1: .* has no such user"));
}

TEST(Stop, LetsCallsInFlightFinishAndThenFailsTheRest) {
  Nodes nodes(2, {"--stop-timeout", "3600"});
  Pause pause;
  Job job(nodes, {0, 0, 1}, [&](Self& self) {
    Words words(Memory::kPrivate, 1 << 20);
    words.fill(input_of(self.rank));
    int word = self.rank;
    huddle_request* request = nullptr;
    if (self.rank == 0) {
      ASSERT_OK(huddle_recv(self.group, &word, 1, HUDDLE_INT32, 1, 0, {}, {}, &request));
    } else {
      pause.hold();
    }
    ASSERT_OK(huddle_allreduce(self.group, words.data(), words.data(), words.size(), HUDDLE_UINT32,
                               HUDDLE_SUM, {}, {}));
    EXPECT_TRUE(words.holds(sum_of(3)));
    if (self.rank == 1) {
      EXPECT_OK(huddle_send(self.group, &word, 1, HUDDLE_INT32, 0, 0, {}, {}));
    } else if (self.rank == 0) {
      finish(request);
      EXPECT_EQ(word, 1);
    }
    expect_failure(huddle_barrier(self.group, {}, {}), HUDDLE_ERROR_DAEMON_LOST, 0,
                   "the daemon was stopped");
  });
  pause.await(2);
  EXPECT_TRUE(eventually([&] { return nodes[0].metric("huddle_calls_in_flight") == 2; }));
  nodes[0].process().signal(SIGTERM);
  EXPECT_TRUE(eventually([&] { return access(nodes[0].socket().c_str(), F_OK) != 0; }));
  pause.release();
  job.finish();
  EXPECT_EQ(nodes[0].end_with(0), 0);
}

// The frozen daemon learns of the receive's end and of the next call at the same moment.
TEST(Stop, BeginsNoCallAfterTheLastPendingOneHasEndedInTheLane) {
  Nodes nodes(2, {"--stop-timeout", "3600"});
  Pause before_send;
  Pause after_barrier;
  Job job = start_with_lane(nodes, {0, 0, 1}, [&](Self& self) {
    ASSERT_OK(huddle_barrier(self.group, {}, {}));
    int word = self.rank;
    if (self.rank == 0) {
      ASSERT_OK(huddle_recv(self.group, &word, 1, HUDDLE_INT32, 1, 0, {}, {}, {}));
    } else {
      before_send.hold();
    }
    if (self.rank == 1) {
      ASSERT_OK(huddle_send(self.group, &word, 1, HUDDLE_INT32, 0, 0, {}, {}));
    }
    huddle_request* request = nullptr;
    ASSERT_OK(huddle_barrier(self.group, {}, &request));
    after_barrier.hold();
    expect_failure(huddle_wait(request, -1), HUDDLE_ERROR_DAEMON_LOST, 0, "the daemon was stopped");
    huddle_request_free(request);
  });
  before_send.await(2);
  EXPECT_TRUE(eventually([&] { return nodes[0].metric("huddle_calls_in_flight") == 1; }));
  nodes[0].process().signal(SIGTERM);
  EXPECT_TRUE(eventually([&] { return access(nodes[0].socket().c_str(), F_OK) != 0; }));
  // The socket goes just before the drain begins, and a scrape is answered only after it has.
  EXPECT_EQ(nodes[0].metric("huddle_calls_in_flight"), 1);
  nodes[0].process().freeze();
  before_send.release();
  after_barrier.await(3);
  nodes[0].process().signal(SIGCONT);
  after_barrier.release();
  job.finish();
  EXPECT_EQ(nodes[0].end_with(0), 0);
}

TEST(Stop, WaitsNoLongerThanItsTimeoutOrASecondSignal) {
  for (const bool twice : {false, true}) {
    Nodes nodes(1, {"--stop-timeout", twice ? "3600" : "0.2"});
    Pause pause;
    Job job(nodes, {0, 0}, [&](Self& self) {
      if (self.rank == 1) pause.hold();
      expect_failure(huddle_barrier(self.group, {}, {}), HUDDLE_ERROR_DAEMON_LOST, 0,
                     "the daemon was stopped");
    });
    EXPECT_TRUE(eventually([&] { return nodes[0].metric("huddle_calls_in_flight") == 1; }));
    nodes[0].process().signal(SIGTERM);
    await_log(nodes[0], "stopping");
    EXPECT_EQ(nodes[0].end_with(twice ? SIGTERM : 0), 0);
    pause.release();
  }
}

}  // namespace
}  // namespace huddle::harness
