// A group must consist of the ranks that were meant to be in it, whichever other jobs use the same
// store.
#include <csignal>
#include <thread>

#include "libclient/bootstrap/bootstrap.h"
#include "tests/harness/faults.h"
#include "tests/harness/skip.h"
#include "tests/harness/test_store.h"

namespace huddle::harness {
namespace {

using namespace std::chrono_literals;
using testing::ContainsRegex;

/// The first three are stores that outlast the joins. With the last, rank 0 hosts the store during
/// each join.
enum class StoreSetup { kFile, kRedis, kCallbacks, kHosted };

/// Starts ranks of several jobs, which all use one store. The parameters are the store and the
/// number of nodes. Processes are dealt out to the nodes in turn, and their environments say which
/// job they belong to.
class AtOneStore : public testing::TestWithParam<std::tuple<StoreSetup, int>> {
 protected:
  using Body = std::function<void(huddle_status, Self&)>;

  StoreSetup setup() const { return std::get<0>(GetParam()); }

  Process& start(int rank, int size, Environment environment, const Body& body,
                 const std::vector<int>& members = {}) {
    const int node = static_cast<int>(processes_.size()) % std::get<1>(GetParam());
    environment.insert({{"HUDDLE_SOCKET", nodes_[node].socket()}, {"HUDDLE_TIMEOUT", "60"}});
    const auto main = [&] {
      if (const char* delay = std::getenv("DELAY_MS")) {
        std::this_thread::sleep_for(std::chrono::milliseconds(std::stoi(delay)));
      }
      if (const char* folder = std::getenv("FOLDER")) {
        ASSERT_EQ(chdir(folder), 0);
      }
      join(rank, size, body, members);
    };
    return processes_.emplace_back(main, environment);
  }

  void join(int rank, int size, const Body& body, const std::vector<int>& members = {},
            const char* name = nullptr) const {
    const std::string address = url();
    const Store store = setup() == StoreSetup::kCallbacks ? backend_.open() : Store();
    huddle_join_options options = HUDDLE_JOIN_OPTIONS_INIT;
    options.rank = rank;
    options.size = size;
    options.name = name;
    options.store = store.handle();
    options.store_url = address.c_str();
    options.members = members.empty() ? nullptr : members.data();
    Self self{rank, size};
    body(huddle_join(&options, &self.group), self);
    if (self.group != nullptr) huddle_leave(self.group);
  }

  /// Lets two jobs of three ranks join their worlds, one job after the other. Then every rank runs
  /// `later(job, rank)`.
  void after_two_worlds(const std::function<Environment(int)>& environment_of,
                        const std::function<void(int, int)>& later) {
    Milestone joined;
    for (const int job : {0, 1}) {
      for (const int rank : {0, 1, 2}) {
        start(rank, 3, environment_of(job), [&](huddle_status status, Self& /*self*/) {
          ASSERT_OK(status);
          joined.reach();
          joined.await(6);
          later(job, rank);
        });
      }
      joined.await(3 * (job + 1));
    }
    finish();
  }

  static Environment step_of_slurm(int step) {
    return {{"SLURM_JOB_ID", "70"}, {"SLURM_STEP_ID", concat(step)}, {"SLURM_NTASKS", "3"}};
  }

  std::string url() const { return setup() == StoreSetup::kHosted ? port_.url() : backend_.url(); }

  /// Waits until the group "world" of a job with no identity has set a key in the store.
  void await_key(const std::string& leaf) const {
    Process watcher([&] {
      EXPECT_TRUE(Store::open(url(), kWaitTimeout).wait_get("huddle/world/" + leaf, kWaitTimeout));
    });
    EXPECT_EQ(watcher.wait(), 0);
  }

  void finish() {
    for (Process& process : processes_) EXPECT_EQ(process.wait(), 0);
    processes_.clear();
  }

  static Body sums(std::uint32_t salt) {
    return [salt](huddle_status status, Self& self) {
      ASSERT_OK(status);
      expect_working_sum(self, 100, Memory::kShared, salt);
    };
  }

  static Body fails(huddle_status wanted, int culprit, const std::string& words) {
    return [=](huddle_status status, Self& /*self*/) {
      expect_failure(status, wanted, culprit, words);
    };
  }

  Nodes nodes_{std::get<1>(GetParam())};
  const ReservedPort port_;
  const TestStore backend_{setup() == StoreSetup::kRedis       ? StoreKind::kRedis
                           : setup() == StoreSetup::kCallbacks ? StoreKind::kCallbacks
                                                               : StoreKind::kFile};
  std::deque<Process> processes_;
};

std::string case_name(const testing::TestParamInfo<AtOneStore::ParamType>& info) {
  constexpr const char* kNames[] = {"File", "Redis", "Callbacks", "Hosted"};
  return concat(kNames[static_cast<int>(std::get<0>(info.param))], std::get<1>(info.param));
}

INSTANTIATE_TEST_SUITE_P(, AtOneStore,
                         testing::Values(std::tuple(StoreSetup::kFile, 1),
                                         std::tuple(StoreSetup::kRedis, 2),
                                         std::tuple(StoreSetup::kCallbacks, 2),
                                         std::tuple(StoreSetup::kHosted, 1),
                                         std::tuple(StoreSetup::kHosted, 2)),
                         case_name);

TEST_P(AtOneStore, JobsThatStartTogetherEachGetTheirOwnSumOrAnErrorThatNamesBoth) {
  const std::vector<std::function<Environment(const std::string&)>> launchers{
      [](auto id) {
        return Environment{{"HUDDLE_JOB", id}};
      },
      [](auto id) {
        return Environment{{"SLURM_JOB_ID", id}};
      },
      [](auto id) {
        return Environment{{"SLURM_JOB_ID", "9"}, {"SLURM_STEP_ID", id}, {"SLURM_NTASKS", "2"}};
      },
      [](auto id) {
        return Environment{{"TORCHELASTIC_RUN_ID", id}};
      },
      [](auto id) {
        return Environment{{"OMPI_COMM_WORLD_RANK", "0"}, {"PMIX_NAMESPACE", id}};
      },
      [](auto id) {
        return Environment{{"PBS_JOBID", id}};
      },
      [](auto id) {
        return Environment{{"LSB_JOBID", "9"}, {"LSB_JOBINDEX", id}};
      }};
  for (const auto& launcher : launchers) {
    // One job's rank 0 and the other's rank 1 come first.
    for (const auto& [job, rank] : {std::pair{0, 0}, {1, 1}, {0, 1}, {1, 0}}) {
      Environment environment = launcher(concat(70 + job));
      environment["DELAY_MS"] = job == rank ? "0" : "100";
      start(rank, 2, environment, [salt = job](huddle_status status, Self& self) {
        if (status == HUDDLE_OK) return sums(salt)(status, self);
        EXPECT_THAT(huddle_last_error(), ContainsRegex("70.*71|71.*70"));
      });
    }
    finish();
  }
}

TEST_P(AtOneStore, OneJobMaySpanStepsOfSlurmAndWithAnIdentityItsJobsToo) {
  for (const char* step : {"0", "1"}) {
    start(*step - '0', 2, {{"SLURM_JOB_ID", "9"}, {"SLURM_STEP_ID", step}, {"SLURM_NTASKS", "1"}},
          sums(0));
  }
  finish();
  for (const char* variable : {"HUDDLE_JOB", "TORCHELASTIC_RUN_ID"}) {
    for (int rank : {0, 1}) {
      start(rank, 2, {{"SLURM_JOB_ID", concat(rank + 1)}, {variable, "one"}}, sums(0));
    }
    finish();
  }
}

TEST_P(AtOneStore, ARankOfAnotherJobIsRefusedWithBothNamedAndDoesNoHarm) {
  start(0, 2, {{"HUDDLE_JOB", "train"}}, sums(0));
  const auto refused = fails(HUDDLE_ERROR_MISMATCH, 1,
                             "is of job \"train\", but this rank is of job \"serve\".*HUDDLE_JOB");
  EXPECT_EQ(start(1, 2, {{"HUDDLE_JOB", "serve"}}, refused).wait(), 0);
  start(1, 2, {{"HUDDLE_JOB", "train"}}, sums(0));
  finish();
}

TEST_P(AtOneStore, AGroupMayTakeRanksFromSeveralStepsThatAreEachAsLargeAsItIs) {
  for (const int rank : {0, 1}) {
    start(rank, 2, {{"SLURM_JOB_ID", "9"}, {"SLURM_STEP_ID", concat(rank)}, {"SLURM_NTASKS", "2"}},
          sums(0), {0, 2});
  }
  finish();
}

TEST_P(AtOneStore, TheSubgroupsOfTwoStepsAreKeptApartAsTheirWorldsAre) {
  after_two_worlds(step_of_slurm, [&](int job, int rank) {
    if (rank == 2) return;
    if (job != rank) std::this_thread::sleep_for(300ms);
    const auto own_or_told = [&](huddle_status status, Self& self) {
      // One port can be hosted for only one job at a time.
      if (status == HUDDLE_OK || setup() != StoreSetup::kHosted) return sums(job)(status, self);
      EXPECT_THAT(huddle_last_error(), ContainsRegex("70.0.*70.1|70.1.*70.0"));
    };
    join(rank, 2, own_or_told, {0, 1}, "pair");
  });
}

TEST_P(AtOneStore, ASubgroupTakesNoRankOfAnotherWorldThoughTheJobsHaveNoIdentity) {
  after_two_worlds(
      [](int /*job*/) { return Environment(); },
      [&](int job, int rank) {
        if (job != rank) return;
        join(rank, 2,
             fails(HUDDLE_ERROR_MISMATCH, 1, "has joined another world than rank 0.*HUDDLE_JOB"),
             {0, 1}, "pair");
      });
}

TEST_P(AtOneStore, ALaterJoinLeavesTimeForASecondClaimIfItsRanksShareNoGroup) {
  const TempDir folder;
  const auto in_own_folder = [&](int job) {
    return Environment{{"FOLDER", job == 0 ? "/" : folder.path()}};
  };
  after_two_worlds(in_own_folder, [&](int job, int rank) {
    if (rank == 2 || (job == 1 && rank == 0)) return;
    if (job != rank) std::this_thread::sleep_for(200ms);
    join(rank, 2, fails(HUDDLE_ERROR_MISMATCH, 1, "is claimed twice.*HUDDLE_JOB"), {}, "pair");
  });
}

TEST_P(AtOneStore, AGroupThatNamesNoMembersMayBeBetweenTwoWorlds) {
  after_two_worlds(step_of_slurm, [&](int job, int rank) {
    if (job == rank) join(rank, 2, sums(0), {}, "bridge");
  });
}

TEST_P(AtOneStore, RanksThatWaitForALaterOrAnotherGroupOfTheJobAreLeftToWait) {
  start(0, 2, {}, sums(0));
  start(2, 3, {}, sums(1));
  start(1, 2, {}, sums(2), {5, 6});
  std::this_thread::sleep_for(4s);
  // Wait for the first group's join to end, because a hosted store's server ends with it.
  EXPECT_EQ(start(1, 2, {}, sums(0)).wait(), 0);
  start(0, 3, {}, sums(1));
  EXPECT_EQ(start(1, 3, {}, sums(1)).wait(), 0);
  start(0, 2, {}, sums(2), {5, 6});
  finish();
}

TEST_P(AtOneStore, ARankThatAsksForOtherMembersFailsTheJoinWithBothListsNamed) {
  const auto names_both = [](huddle_status status, Self& /*self*/) {
    EXPECT_EQ(status, HUDDLE_ERROR_MISMATCH);
    for (const char* list : {"global ranks \\[4, 6\\]", "global ranks \\[5, 6\\]"}) {
      EXPECT_THAT(huddle_last_error(), ContainsRegex(list));
    }
  };
  start(0, 2, {}, names_both, {4, 6});
  start(1, 2, {}, names_both, {5, 6});
  finish();
}

TEST_P(AtOneStore, JobsWithNoIdentityThatOverlapAreNotMixed) {
  const TempDir folder;
  const auto told = [](huddle_status status, Self& /*self*/) {
    EXPECT_NE(status, HUDDLE_OK);
    EXPECT_THAT(huddle_last_error(), ContainsRegex("is claimed twice.*HUDDLE_JOB"));
  };
  // Everything that is started in one Slurm allocation has the same job id, so that id tells jobs
  // apart no better than none.
  for (const char* allocation : {"", "9"}) {
    // The first job's rank 0 meets the other job's rank 1 first, which would complete its group.
    start(0, 2, {{"SLURM_JOB_ID", allocation}}, told);
    start(1, 2, {{"SLURM_JOB_ID", allocation}, {"FOLDER", folder.path()}}, told);
    start(1, 2, {{"SLURM_JOB_ID", allocation}, {"DELAY_MS", "200"}}, told);
    finish();
  }
}

TEST_P(AtOneStore, ARankThatIsGivenTwiceIsTheCauseOnEveryRank) {
  for (const int twice : {1, 0}) {
    const auto told =
        fails(HUDDLE_ERROR_MISMATCH, twice,
              concat("rank ", twice, " is claimed twice, by pid .* and by pid .*RANK"));
    start(0, 3, {}, told);
    start(1, 3, {}, told);
    await_key("host");
    start(twice, 3, {}, told);
    finish();
  }
}

TEST_P(AtOneStore, ARankThatIsGivenAgainAfterTheJoinIsToldWhoHasIt) {
  Milestone joined;
  Milestone told;
  const auto waits = [&](huddle_status status, Self& /*self*/) {
    EXPECT_OK(status);
    joined.reach();
    told.await();
  };
  start(0, 2, {}, waits);
  const pid_t holder = start(1, 2, {}, waits).pid();
  joined.await(2);
  start(
      1, 2,
      {{"HUDDLE_TIMEOUT", "0.3"}, {"HUDDLE_SOCKET", nodes_[std::get<1>(GetParam()) - 1].socket()}},
      fails(HUDDLE_ERROR_TIMEOUT, 1, concat("rank 1 is claimed twice.* pid ", holder, " ")))
      .wait();
  told.reach();
  finish();
}

TEST_P(AtOneStore, ARankBeyondRankZerosSizeIsToldBothSizes) {
  Process& root = start(0, 2, {}, sums(0));
  await_key("host");
  start(2, 3, {{"HUDDLE_TIMEOUT", "3"}},
        fails(HUDDLE_ERROR_MISMATCH, 2, "rank 2 has group size 3, but rank 0 has 2"))
      .wait();
  EXPECT_TRUE(root.running());
  start(1, 2, {}, sums(0));
  finish();
}

TEST_P(AtOneStore, ARankZeroThatDiesInTheJoinIsNamedLongBeforeTheTimeout) {
  const Environment forever{{"HUDDLE_TIMEOUT", "-1"}};
  Process& root = start(0, 3, forever, sums(0));
  start(1, 3, forever, fails(HUDDLE_ERROR_RANK_LOST, 0, "rank 0 .*(died|was lost)"));
  Process watcher([&] {
    const Store store = Store::open(url(), kWaitTimeout);
    EXPECT_TRUE(eventually([&] {
      const auto bytes = store.wait_get("huddle/world/greeting/1", kWaitTimeout);
      return decode<client::bootstrap::Greeting>(bytes.value()).round != Token();
    }));
  });
  EXPECT_EQ(watcher.wait(), 0);
  root.signal(SIGKILL);
  processes_.pop_front();
  finish();
}

TEST_P(AtOneStore, ARankThatFindsNoDaemonTellsTheOthers) {
  start(0, 2, {}, fails(HUDDLE_ERROR_DAEMON_LOST, 1, "rank 1: no daemon listens at /absent"));
  await_key("host");
  start(1, 2, {{"HUDDLE_SOCKET", "/absent"}}, fails(HUDDLE_ERROR_DAEMON_LOST, -1, "/absent"));
  finish();
}

TEST(JoinBlame, ARankZeroThatStopsAnsweringIsBlamedAndNotTheRanksThatCameAfter) {
  for (const Placement& placement : {Placement{0, 0, 0}, Placement{0, 1, 1}}) {
    Nodes nodes(2);
    Milestone stopped;
    const auto body = [&](Self& self) {
      if (self.rank == 2) stopped.await();
      setenv("HUDDLE_TIMEOUT", self.rank == 0 ? "-1" : self.rank == 1 ? "3" : "0.1", 1);
      expect_failure(huddle_join(nullptr, &self.group), HUDDLE_ERROR_TIMEOUT, 0, "rank 0 ");
    };
    Job job(nodes, placement, body, Job::Start::kUnjoined);
    const Store store = Store::open("file://" + job.store(), kWaitTimeout);
    EXPECT_TRUE(eventually([&] {
      const auto bytes = store.wait_get("huddle/world/greeting/1", kWaitTimeout);
      return decode<client::bootstrap::Greeting>(bytes.value()).round != Token();
    }));
    job[0].freeze();
    stopped.reach();
    for (const int rank : {1, 2}) job[rank].wait();
    job.kill(0);
  }
}

TEST(JoinBlame, AnotherRunOnTheSameDaemonIsNotTakenForASecondClaim) {
  Nodes nodes(1);
  Milestone running;
  Milestone told;
  const Job other(nodes, {0, 0}, [&](Self& /*self*/) {
    running.reach();
    told.await();
  });
  running.await(2);
  const auto body = [](Self& self) {
    setenv("HUDDLE_TIMEOUT", "0.2", 1);
    if (self.rank != 0) return;
    expect_failure(huddle_join(nullptr, &self.group), HUDDLE_ERROR_TIMEOUT, 1, "has not joined$");
  };
  Job(nodes, {0, 0}, body, Job::Start::kUnjoined).finish();
  told.reach();
}

TEST(TwoUsersWithNoJobIdentity, AreNotOneGroupOnOneMachine) {
  REQUIRE_ROOT_OR_SKIP();
  Nodes nodes(2);
  nodes[1].open_to_all();
  const TestStore backend(StoreKind::kTcp);
  const auto body = [&](Self& self) {
    if (self.rank == 1) become(kOtherUser);
    const Store store = backend.open();
    huddle_join_options options = HUDDLE_JOIN_OPTIONS_INIT;
    options.store = store.handle();
    expect_failure(huddle_join(&options, &self.group), HUDDLE_ERROR_MISMATCH, 1,
                   "runs as user 65534, but rank 0 .* as user 0.*HUDDLE_JOB");
    setenv("HUDDLE_JOB", "shared", 1);
    ASSERT_OK(huddle_join(&options, &self.group));
  };
  Job(nodes, {0, 1}, body, Job::Start::kUnjoined).finish();
}

TEST(GroupSecret, IsNotInWhatTheStoreHolds) {
  for (const Placement& placement : {Placement{0, 0}, Placement{0, 1}}) {
    Nodes nodes(2);
    const TestStore backend(StoreKind::kTcp);
    Milestone joined;
    Milestone tried;
    const auto body = [&](Self& self) {
      // This store cannot remove keys, so the test can still read the roster after the join.
      const Store store = through_callbacks(backend.open());
      huddle_join_options options = HUDDLE_JOIN_OPTIONS_INIT;
      options.store = store.handle();
      ASSERT_OK(huddle_join(&options, &self.group));
      joined.reach();
      tried.await();
      expect_working_sum(self);
    };
    Job job(nodes, placement, body, Job::Start::kUnjoined);
    joined.await(2);
    const auto bytes = backend.open().wait_get("huddle/world/roster", kWaitTimeout);
    auto [roster, copies] = decode<client::bootstrap::PostedRoster>(bytes.value());
    const auto attach = [&, &read = roster](const std::optional<Token>& copy) {
      return error_message(RawClient(nodes[0]).ask(shm::Attach{read, {}, 1000, copy}));
    };
    // The daemon finds the running group only if it has the right secret.
    EXPECT_EQ(attach(copies.front()), "rank 0 has no free place on this node");
    for (const Token& guess : {roster.secret, copies.front()}) {
      roster.secret = guess;
      EXPECT_EQ(attach(std::nullopt), "it was not refused");
    }
    tried.reach();
  }
}

}  // namespace
}  // namespace huddle::harness
