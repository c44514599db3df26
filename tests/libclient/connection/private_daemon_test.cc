#include <sched.h>
#include <sys/stat.h>

#include <csignal>
#include <fstream>

#include "shm/messages/messages.h"
#include "tests/harness/tensor.h"

namespace huddle::harness {
namespace {

class PrivateDaemon : public testing::Test {
 protected:
  void SetUp() override {
    if (access(std::string(shm::kServiceSocket).c_str(), F_OK) == 0) {
      GTEST_SKIP() << "this machine runs the Huddle service, which clients prefer";
    }
  }

  /// Runs one rank for each Slurm job id that is given. Ranks with different ids get different
  /// private daemons.
  void run_ranks(const std::vector<std::string>& scheduler_jobs, const Job::Body& body) {
    const TempDir store;
    const int size = static_cast<int>(scheduler_jobs.size());
    std::deque<Process> ranks;
    for (const std::string& scheduler_job : scheduler_jobs) {
      Self self{static_cast<int>(ranks.size()), size};
      ranks.emplace_back([&] { body(self); },
                         Environment{{"RANK", concat(self.rank)},
                                     {"WORLD_SIZE", concat(size)},
                                     {"HUDDLE_STORE", "file://" + store.path()},
                                     {"HUDDLE_SOCKET", ""},
                                     {"HUDDLE_IFNAME", "lo"},
                                     {"HUDDLE_JOB", "one"},
                                     {"SLURM_JOB_ID", scheduler_job},
                                     {"TMPDIR", temp_.path()}});
    }
    for (Process& rank : ranks) EXPECT_EQ(rank.wait(), 0);
  }

  std::vector<pid_t> daemons() const { return private_daemons(temp_); }

  void expect_nothing_left() const {
    EXPECT_TRUE(eventually([&] { return daemons().empty(); }));
    EXPECT_THAT(list_directory(temp_.path()), testing::IsEmpty());
  }

  TempDir temp_;
};

TEST_F(PrivateDaemon, OneStartsForRanksThatComeAtOnceAndLeavesNothing) {
  cpu_set_t all;
  ASSERT_EQ(sched_getaffinity(0, sizeof all, &all), 0);
  run_ranks({"", "", "", ""}, [&](Self& self) {
    cpu_set_t cpus;
    CPU_ZERO(&cpus);
    CPU_SET(sched_getcpu(), &cpus);
    ASSERT_EQ(sched_setaffinity(0, sizeof cpus, &cpus), 0);
    const Descriptor inheritable(dup(STDERR_FILENO));
    const Descriptor marker(dup2(inheritable.get(), 321));
    ASSERT_OK(huddle_join(nullptr, &self.group));

    const std::vector<pid_t> started = daemons();
    ASSERT_EQ(started.size(), 1U);
    EXPECT_NE(getsid(started[0]), getsid(0));
    EXPECT_THAT(list_directory(concat("/proc/", started[0], "/fd")),
                testing::Not(testing::Contains("321")));
    ASSERT_EQ(sched_getaffinity(started[0], sizeof cpus, &cpus), 0);
    EXPECT_GE(CPU_COUNT(&cpus), CPU_COUNT(&all));
    expect_working_sum(self, 1 << 20, alternating(self.rank));
  });
  expect_nothing_left();
}

TEST_F(PrivateDaemon, TwoFindEachOtherWhenAGroupSpansThem) {
  run_ranks({"1", "2", "1", "2"}, [&](Self& self) {
    ASSERT_OK(huddle_join(nullptr, &self.group));
    EXPECT_EQ(daemons().size(), 2U);
    expect_working_sum(self, 1 << 20, alternating(self.rank));
  });
  expect_nothing_left();
}

TEST_F(PrivateDaemon, OpensNoPortForAGroupOnOneNode) {
  run_ranks({"", ""}, [&](Self& self) {
    ASSERT_OK(huddle_join(nullptr, &self.group));
    const std::string folder = concat("/proc/", daemons().at(0), "/fd/");
    const std::string ports = read_file("/proc/net/tcp") + read_file("/proc/net/tcp6");
    for (const std::string& fd : list_directory(folder)) {
      struct stat about {};
      if (stat((folder + fd).c_str(), &about) != 0 || !S_ISSOCK(about.st_mode)) continue;
      EXPECT_THAT(ports, testing::Not(testing::HasSubstr(concat(" ", about.st_ino, " "))));
    }
    expect_working_sum(self);
  });
  expect_nothing_left();
}

TEST_F(PrivateDaemon, ReadsTheConfigurationThatItsRanksName) {
  const TempDir directory;
  std::ofstream(directory / "strict.toml") << "[quotas]\ngroups = 0";
  std::ofstream(directory / "wrong.toml") << "peer_timeout = 0";
  run_ranks({""}, [&](Self& self) {
    const auto join_with = [&](const char* file) {
      setenv("HUDDLE_CONFIG", (directory / file).c_str(), 1);
      return huddle_join(nullptr, &self.group);
    };
    expect_failure(join_with("strict.toml"), HUDDLE_ERROR_QUOTA, -1, "quota for groups");
    expect_failure(join_with("wrong.toml"), HUDDLE_ERROR_DAEMON_LOST, -1,
                   "wrong.toml:1: peer_timeout");
    expect_failure(join_with("absent.toml"), HUDDLE_ERROR_ARGUMENT, -1,
                   "HUDDLE_CONFIG names .*absent");
  });
  EXPECT_TRUE(eventually([&] { return daemons().empty(); }));
}

TEST_F(PrivateDaemon, AnUnknownInterfaceFailsEveryRanksJoin) {
  run_ranks({"1", "2"}, [](Self& self) {
    if (self.rank == 1) setenv("HUDDLE_IFNAME", "nosuch0", 1);
    expect_failure(huddle_join(nullptr, &self.group), HUDDLE_ERROR_ARGUMENT, 1,
                   "rank 1: HUDDLE_IFNAME .* \"nosuch0\", but .* lo \\(127.0.0.1\\)");
  });
  expect_nothing_left();
}

TEST_F(PrivateDaemon, ThatIsSlowToStartIsSaidToHaveTimedOut) {
  const TempDir directory;
  // As LD_PRELOAD, this makes huddled hang before it starts, because opening a FIFO waits for a
  // writer.
  const std::string fifo = directory / "fifo";
  ASSERT_EQ(mkfifo(fifo.c_str(), 0600), 0);
  run_ranks({""}, [&](Self& self) {
    setenv("LD_PRELOAD", fifo.c_str(), 1);
    setenv("HUDDLE_TIMEOUT", "1", 1);
    expect_failure(huddle_join(nullptr, &self.group), HUDDLE_ERROR_DAEMON_LOST, -1,
                   "huddled did not start: it timed out, and was still starting after 2 s$");
  });
  for (const pid_t stuck : daemons()) kill(stuck, SIGKILL);
}

TEST_F(PrivateDaemon, PutsNoSocketInADirectoryThatOthersCanUse) {
  const std::string directory = temp_ / concat("huddle-", geteuid());
  ASSERT_EQ(mkdir(directory.c_str(), 0700), 0);
  ASSERT_EQ(chmod(directory.c_str(), 0777), 0);
  run_ranks({""}, [&](Self& self) {
    ASSERT_OK(huddle_join(nullptr, &self.group));
    EXPECT_THAT(list_directory(directory), testing::IsEmpty());
  });
}

}  // namespace
}  // namespace huddle::harness
