// Tests of joining through each kind of store, and with the variables of each launcher.
#include <random>
#include <thread>

#include "tests/harness/skip.h"
#include "tests/harness/tensor.h"
#include "tests/harness/test_store.h"

namespace huddle::harness {
namespace {

constexpr auto kUnjoined = Job::Start::kUnjoined;

huddle_join_options through(const Store& store, const char* name = nullptr) {
  huddle_join_options options = HUDDLE_JOIN_OPTIONS_INIT;
  options.store = store.handle();
  options.name = name;
  options.timeout_ms = std::chrono::milliseconds(kWaitTimeout).count();
  return options;
}

huddle_join_options at(const std::string& url, const char* name = nullptr) {
  huddle_join_options options = through(Store(), name);
  options.store_url = url.c_str();
  return options;
}

void join_sum_and_leave(Self self, const huddle_join_options& options, std::uint32_t salt = 0) {
  ASSERT_OK(huddle_join(&options, &self.group));
  expect_working_sum(self, 100, Memory::kShared, salt);
  EXPECT_OK(huddle_leave(self.group));
}

class JoinThrough : public testing::TestWithParam<StoreKind> {
 protected:
  TestStore backend_{GetParam()};
};

INSTANTIATE_TEST_SUITE_P(, JoinThrough, kEveryStoreKind, store_kind_name);

TEST_P(JoinThrough, OneStoreServesManyGroupsAtOnceAndAgain) {
  const auto body = [&](Self& self) {
    const Store store = backend_.open();
    std::jthread threads[3];
    for (std::uint32_t group = 0; group < 3; ++group) {
      threads[group] = std::jthread([&, group] {
        const std::string name = concat("group", group);
        for (std::uint32_t round = 0; round < 4; ++round) {
          join_sum_and_leave(self, through(store, name.c_str()), 10 * group + round);
        }
      });
    }
  };
  run({0, 1, 0}, body, kUnjoined);
}

TEST_P(JoinThrough, AMismatchReachesEveryRankAndTheNextJoinWorks) {
  const auto body = [&](Self& self) {
    const Store store = backend_.open();
    huddle_join_options options = through(store);
    options.rank = self.rank;
    options.size = 2 + self.rank;
    expect_failure(huddle_join(&options, &self.group), HUDDLE_ERROR_MISMATCH, 1, "group size 3");
    join_sum_and_leave(self, through(store));
  };
  run({0, 0}, body, kUnjoined);
}

TEST(StoreJoin, ASlowRankStillHearsOfAFailureAfterRankZeroHasBegunAgain) {
  const TestStore backend(StoreKind::kFile);
  Milestone retrying;
  const auto body = [&](Self& self) {
    struct Slow {
      Store inner;
      Milestone& retrying;
      int sets = 0;
    } slow{backend.open(), retrying};
    huddle_store_callbacks callbacks = HUDDLE_STORE_CALLBACKS_INIT;
    callbacks.context = &slow;
    callbacks.set = [](void* context, const char* key, const void* value, std::size_t size) {
      Slow& state = *static_cast<Slow*>(context);
      ++state.sets;
      return huddle_store_set(state.inner.handle(), key, value, size);
    };
    callbacks.wait_get = [](void* context, const char* key, std::int64_t timeout_ms, void** value,
                            std::size_t* size) {
      Slow& state = *static_cast<Slow*>(context);
      // Only rank 1 makes blocking gets. The one after its second greeting is for rank 0's answer,
      // and is held up here.
      if (timeout_ms != 0 && state.sets == 2) state.retrying.await();
      return huddle_store_wait_get(state.inner.handle(), key, timeout_ms, value, size);
    };
    const Store store = Store::from_callbacks(callbacks);
    huddle_join_options options = through(store);
    options.rank = self.rank;
    options.size = 2 + self.rank;
    expect_failure(huddle_join(&options, &self.group), HUDDLE_ERROR_MISMATCH, 1, "group size 3");

    CallbackCounts counts;
    const Store counted = through_callbacks(store, &counts);
    const std::jthread again(join_sum_and_leave, self, through(counted), 0);
    // After eight calls of the store, rank 0 has seen the old greeting more than once.
    EXPECT_TRUE(eventually([&] { return self.rank != 0 || counts.calls >= 8; }));
    retrying.reach();
  };
  run({0, 0}, body, kUnjoined);
}

TEST(StoreJoin, ARedisUrlIsEnoughAndNoKeyIsLeft) {
  const TestStore backend(StoreKind::kRedis);
  run(
      {0, 1, 1}, [&](Self& self) { join_sum_and_leave(self, at(backend.url())); }, kUnjoined);
  const Descriptor redis = connect_to_loopback(backend.port());
  ASSERT_EQ(write(redis.get(), "DBSIZE\r\n", 8), 8);
  char reply[8] = {};
  ASSERT_GT(read(redis.get(), reply, sizeof reply - 1), 0);
  EXPECT_STREQ(reply, ":0\r\n");
}

TEST(StoreJoin, AStoreThatIsReleasedInMidJoinLastsUntilTheJoinEnds) {
  const TestStore backend(StoreKind::kFile);
  Milestone released;
  const auto body = [&](Self& self) {
    if (self.rank == 1) {
      released.await();
      return join_sum_and_leave(self, at(backend.url()));
    }
    CallbackCounts counts;
    Store store = through_callbacks(backend.open(), &counts);
    std::jthread joiner(join_sum_and_leave, self, through(store), 0);
    EXPECT_TRUE(eventually([&] { return counts.calls > 0; }));
    store = Store();
    EXPECT_EQ(counts.destructions, 0);
    released.reach();
    joiner.join();
    EXPECT_EQ(counts.destructions, 1);
  };
  run({0, 0}, body, kUnjoined);
}

TEST(StoreJoin, EveryRankButTheFirstMakesNineCallsWhateverTheSizeAndAFewForEachLongWait) {
  Nodes nodes(2);
  for (const int size : {2, 5, 24}) {
    const TestStore backend(StoreKind::kTcp);
    const auto body = [&](Self& self) {
      CallbackCounts counts;
      const Store store = through_callbacks(backend.open(), &counts, /*removes=*/true);
      const Time start = Clock::now();
      join_sum_and_leave(self, through(store));
      if (self.rank == 0) return;
      const auto looks = (Clock::now() - start) / std::chrono::milliseconds(400);
      EXPECT_GE(counts.calls, 9) << "in a group of " << size;
      EXPECT_LE(counts.calls, 9 + 4 * looks) << "in a group of " << size;
    };
    Job(nodes, interleaved(size, 2), body, kUnjoined).finish();
  }
}

TEST(HostedJoin, TwoHundredRoundsOnOnePortLeaveNoThreadAndNoDescriptor) {
  const ReservedPort port;
  const auto body = [&](Self& self) {
    join_sum_and_leave(self, at(port.url()));
    const std::size_t descriptors = open_descriptors(getpid());
    const long threads = process_status(getpid(), "Threads");
    std::minstd_rand random(self.rank + 1);
    for (std::uint32_t round = 0; round < 200 && !testing::Test::HasFailure(); ++round) {
      // With no collective in between, a fast rank reaches the server of the join before.
      Self member = self;
      const std::string url = port.url();
      const huddle_join_options options = at(url);
      ASSERT_OK(huddle_join(&options, &member.group));
      if (round % 4 == 0) expect_working_sum(member, 100, Memory::kShared, round);
      EXPECT_OK(huddle_leave(member.group));
      if (random() % 2 == 0)
        std::this_thread::sleep_for(std::chrono::microseconds(random() % 2000));
    }
    EXPECT_LE(open_descriptors(getpid()), descriptors);
    EXPECT_TRUE(eventually([&] { return process_status(getpid(), "Threads") <= threads; }));
  };
  run({0, 0, 0, 0}, body, kUnjoined);
}

TEST(HostedJoin, ThreadsJoinDifferentGroupsOnOnePortAtOnce) {
  const ReservedPort port;
  const std::string url = concat("tcp://localhost:", port.number());
  const auto body = [&](Self& self) {
    std::jthread threads[4];
    for (std::uint32_t group = 0; group < 4; ++group) {
      threads[group] = std::jthread([&, group] {
        const std::string name = concat("group", group);
        for (int round = 0; round < 20; ++round) {
          join_sum_and_leave(self, at(url, name.c_str()), group);
        }
      });
    }
  };
  run({0, 1, 1}, body, kUnjoined);
}

TEST(HostedJoin, TheHostMayBeAnotherProcessEachTime) {
  const ReservedPort port;
  const auto body = [&](Self& self) {
    const std::string url = port.url();
    for (int round = 0; round < 30; ++round) {
      const std::string name = concat("round", round);
      huddle_join_options options = at(url, name.c_str());
      options.rank = (self.rank + round) % self.size;
      options.size = self.size;
      join_sum_and_leave({options.rank, options.size}, options);
    }
  };
  run({0, 0, 0}, body, kUnjoined);
}

TEST(HostedJoin, EveryRankHearsWhoNeverCame) {
  for (const int absent : {0, 2}) {
    const ReservedPort port;
    const std::string url = port.url();
    const auto body = [&](Self& self) {
      if (self.rank == absent) return;
      huddle_join_options options = at(url);
      // Rank 3 keeps its long timeout, so it fails in time only if rank 0 tells it.
      if (absent == 0 || self.rank != 3) options.timeout_ms = absent == 0 ? 300 : 2000;
      expect_failure(huddle_join(&options, &self.group), HUDDLE_ERROR_TIMEOUT, absent,
                     absent == 0 ? "no store answers at " + url + ".*rank 0 should host$"
                                 : "timed out after 2 s: rank 2 has not joined$");
    };
    run({0, 0, 0, 0}, body, kUnjoined);
  }
}

TEST(HostedJoin, RanksOutwaitAHostThatIsKilledAndStartedAgain) {
  Nodes nodes(1);
  const ReservedPort port;
  const std::string url = port.url();
  Milestone killed;
  const auto body = [&](Self& self) {
    if (self.rank == 2) killed.await();
    join_sum_and_leave(self, at(url));
  };
  Job job(nodes, {0, 0, 0}, body, kUnjoined);
  EXPECT_TRUE(Store::open(url, kWaitTimeout).wait_get("huddle/world/greeting/1", kWaitTimeout));
  job.kill(0);
  killed.reach();
  Process again(
      [&] {
        join_sum_and_leave({0, 3}, at(url));
      },
      {{"RANK", "0"}, {"WORLD_SIZE", "3"}, {"HUDDLE_SOCKET", nodes[0].socket()}});
  EXPECT_EQ(again.wait(), 0);
}

TEST(HostedJoin, ABusyPortNamesTheSetting) {
  const ReservedPort port;
  port.occupy();
  const std::string url = port.url();
  const auto body = [&](Self& self) {
    const huddle_join_options options = at(url);
    expect_failure(huddle_join(&options, &self.group), HUDDLE_ERROR_STORE, -1,
                   url + ": Address already in use.*HUDDLE_STORE");
  };
  run({0}, body, kUnjoined);
}

/// Runs examples/sum.c as three ranks that know only what a launcher tells them.
class Launcher : public testing::Test {
 protected:
  static constexpr int kRanks = 3;

  Launcher() {
    do {
      master_.emplace();
      next_.emplace(master_->number() + 1);
    } while (next_->number() != master_->number() + 1);
  }

  /// Adds the variables that a job script exports to those of one rank.
  Environment environment(Environment own) {
    own.insert({{"MASTER_ADDR", "localhost"},
                {"MASTER_PORT", concat(master_->number())},
                {"HUDDLE_SOCKET", daemon_.socket()},
                {"HUDDLE_TIMEOUT", "60"},
                {"HUDDLE_STORE", ""},
                {"RANK", ""},
                {"WORLD_SIZE", ""}});
    return own;
  }

  static void expect_sum(Process& process, int rank) {
    EXPECT_EQ(process.wait(), 0) << process.output();
    EXPECT_THAT(process.output(),
                testing::HasSubstr(concat("rank ", rank, ": 3 ranks, whose numbers add up to 3")));
  }

  void launch(const std::function<Environment(const std::string& rank)>& variables) {
    std::deque<Process> ranks;
    for (int rank = 0; rank < kRanks; ++rank) {
      ranks.emplace_back(std::vector<std::string>{SUM_PATH}, environment(variables(concat(rank))));
    }
    for (int rank = 0; rank < kRanks; ++rank) expect_sum(ranks[rank], rank);
  }

  Daemon daemon_;
  std::optional<ReservedPort> master_;
  std::optional<ReservedPort> next_;
};

TEST_F(Launcher, RanksJoinUnderARealMpirun) {
  REQUIRE_OR_SKIP(has_program("mpirun.mpich"), "mpirun.mpich, from Debian's mpich package");
  Process mpirun({"mpirun.mpich", "-launcher", "fork", "-hosts", "127.0.0.1", "-localhost",
                  "127.0.0.1", "-n", concat(kRanks), SUM_PATH},
                 environment({}));
  for (int rank = 0; rank < kRanks; ++rank) expect_sum(mpirun, rank);
}

TEST_F(Launcher, RanksJoinWithTheVariablesOfSrun) {
  launch([](const std::string& rank) {
    return Environment{{"SLURM_PROCID", rank}, {"SLURM_LOCALID", rank}, {"SLURM_NTASKS", "3"},
                       {"SLURM_JOB_ID", "17"}, {"SLURM_STEP_ID", "0"},  {"SLURM_NNODES", "1"}};
  });
}

TEST_F(Launcher, RanksJoinWithTheVariablesOfTorchrunWhoseAgentHasMasterPort) {
  master_->occupy();
  launch([](const std::string& rank) {
    // torchrun itself was started by srun, as its only task.
    return Environment{{"RANK", rank},        {"LOCAL_RANK", rank},
                       {"WORLD_SIZE", "3"},   {"TORCHELASTIC_USE_AGENT_STORE", "True"},
                       {"SLURM_PROCID", "0"}, {"SLURM_NTASKS", "1"}};
  });
}

TEST_F(Launcher, MasterAddrMayBeAnIpv6Address) {
  if (!has_ipv6_loopback()) GTEST_SKIP() << "this machine has no ::1";
  launch([](const std::string& rank) {
    return Environment{{"RANK", rank}, {"WORLD_SIZE", "3"}, {"MASTER_ADDR", "::1"}};
  });
}

}  // namespace
}  // namespace huddle::harness
