// A private daemon belongs to one job, and serves it to its end.
#include <sched.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <filesystem>

#include "shm/messages/daemon_socket.h"
#include "tests/harness/faults.h"
#include "tests/harness/namespaces.h"
#include "tests/harness/skip.h"

namespace huddle::harness {
namespace {

class JobDaemon : public testing::Test {
 protected:
  void SetUp() override {
    if (access(std::string(shm::kServiceSocket).c_str(), F_OK) == 0) {
      GTEST_SKIP() << "this machine runs the Huddle service, which clients prefer";
    }
  }

  /// Starts a rank with no daemon named. `body` joins.
  Process& start(int rank, int size, const Job::Body& body, Environment environment = {}) {
    environment.merge(Environment{{"RANK", concat(rank)},
                                  {"WORLD_SIZE", concat(size)},
                                  {"HUDDLE_STORE", "file://" + store_.path()},
                                  {"HUDDLE_SOCKET", ""},
                                  {"TMPDIR", temp_.path()}});
    const auto main = [=] {
      Self self{rank, size};
      body(self);
    };
    return ranks_.emplace_back(main, environment);
  }

  void finish() {
    for (Process& rank : ranks_) EXPECT_EQ(rank.wait(), 0);
    ranks_.clear();
  }

  std::vector<pid_t> daemons() const { return private_daemons(temp_); }

  TempDir store_;
  TempDir temp_;
  std::deque<Process> ranks_;
};

void join_and_sum(Self& self) {
  ASSERT_OK(huddle_join(nullptr, &self.group));
  expect_working_sum(self, kTooManyForLane, Memory::kShared);
}

TEST_F(JobDaemon, IsSharedByRanksOfANamedJobThatStartWithDifferentGroups) {
  Milestone joined;
  Milestone counted;
  for (const char* name : {"one", "other"}) {
    const auto body = [&, name](Self& self) {
      huddle_join_options options = HUDDLE_JOIN_OPTIONS_INIT;
      options.name = name;
      ASSERT_OK(huddle_join(&options, &self.group));
      joined.reach();
      counted.await();
    };
    start(0, 1, body, {{"HUDDLE_JOB", "named"}});
  }
  joined.await(2);
  EXPECT_EQ(daemons().size(), 1U);
  counted.reach();
  finish();
}

TEST_F(JobDaemon, IsSharedWithNoJobThatDiffersInAnyWay) {
  const TempDir other_store;
  const auto limit = [](auto resource, rlim_t value) {
    return [=] {
      const rlimit both{value, value};
      ASSERT_EQ(setrlimit(resource, &both), 0);
    };
  };
  const std::vector<std::pair<Environment, std::function<void()>>> jobs{
      {{}, [] {}},
      {{{"HUDDLE_JOB", "other"}}, [] {}},
      {{{"HUDDLE_STORE", "file://" + other_store.path()}}, [] {}},
      {{{"LSB_JOBID", "7"}, {"LSB_JOBINDEX", "1"}}, [] {}},
      {{{"LSB_JOBID", "7"}, {"LSB_JOBINDEX", "2"}}, [] {}},
      {{}, [] { ASSERT_EQ(setpriority(PRIO_PROCESS, 0, 19), 0); }},
      {{}, limit(RLIMIT_NOFILE, 200)},
      {{}, limit(RLIMIT_CPU, 1000)}};
  Milestone joined;
  Milestone counted;
  for (const auto& job : jobs) {
    const auto body = [&](Self& self) {
      job.second();
      join_and_sum(self);
      // A process keeps its daemon for its later groups.
      join_named(self, "second");
      joined.reach();
      counted.await();
    };
    start(0, 1, body, job.first);
  }
  joined.await(static_cast<int>(jobs.size()));
  EXPECT_EQ(daemons().size(), jobs.size());
  counted.reach();
  finish();
}

TEST_F(JobDaemon, ServesItsRanksThroughTheSignalsOfASchedulerAndThenExits) {
  Milestone joined;
  Milestone signalled;
  for (const int rank : {0, 1}) {
    start(rank, 2, [&](Self& self) {
      join_and_sum(self);
      joined.reach();
      signalled.await();
      expect_working_sum(join_named(self, "checkpoint"), kTooManyForLane, Memory::kShared);
      expect_working_sum(self, kTooManyForLane, Memory::kShared);
    });
  }
  joined.await(2);
  const pid_t daemon = daemons().at(0);
  for (const int signal :
       {SIGUSR1, SIGUSR2, SIGTERM, SIGINT, SIGHUP, SIGQUIT, SIGXCPU, SIGALRM, SIGTSTP, SIGRTMIN}) {
    ASSERT_EQ(kill(daemon, signal), 0);
  }
  signalled.reach();
  finish();
  EXPECT_TRUE(eventually([&] { return daemons().empty(); }));
}

TEST_F(JobDaemon, ServesSplitsAndShrinksAfterTmpdirIsCleaned) {
  Milestone joined;
  Milestone cleaned;
  for (const int rank : {0, 1}) {
    start(rank, 2, [&](Self& self) {
      join_and_sum(self);
      joined.reach();
      cleaned.await();
      huddle_group* part = nullptr;
      EXPECT_OK(huddle_split(self.group, 0, 0, nullptr, &part));
      expect_shrink_to(self, {0, 1});
    });
  }
  joined.await(2);
  EXPECT_EQ(std::filesystem::remove_all(temp_ / concat("huddle-", geteuid())), 2U);
  cleaned.reach();
  finish();
}

TEST_F(JobDaemon, StartsWhenNoDirectoryIsWritable) {
  REQUIRE_OR_SKIP(geteuid() == 0, "root, to mount a directory read-only");
  start(0, 1, [&](Self& self) {
    ASSERT_EQ(unshare(CLONE_NEWNS), 0);
    ASSERT_EQ(mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr), 0);
    for (const char* directory : {"/tmp", temp_.path().c_str()}) {
      ASSERT_EQ(mount(directory, directory, nullptr, MS_BIND, nullptr), 0);
      ASSERT_EQ(mount(nullptr, directory, nullptr, MS_BIND | MS_REMOUNT | MS_RDONLY, nullptr), 0);
    }
    join_and_sum(self);
  });
  finish();
}

TEST_F(JobDaemon, IsListedAndKeepsOtherUsersOutWhoCannotTakeItsPlaceEither) {
  REQUIRE_OR_SKIP(geteuid() == 0, "root, to run as another user");
  Milestone joined;
  Milestone checked;
  const auto body = [&](Self& self) {
    join_and_sum(self);
    joined.reach();
    checked.await();
  };
  start(0, 1, body);
  joined.await();
  const std::string command = read_file(concat("/proc/", daemons().at(0), "/cmdline"));
  const std::string socket = command.c_str() + command.find('@');
  EXPECT_THAT(shm::list_daemon_sockets(), testing::Contains(socket));
  Milestone squatting;
  Process other([&] {
    become(kOtherUser);
    setenv("HUDDLE_SOCKET", socket.c_str(), 1);
    huddle_join_options options = HUDDLE_JOIN_OPTIONS_INIT;
    options.size = 1;
    options.store_url = "tcp://127.0.0.1:0";
    ASSERT_OK(huddle_store_host(options.store_url, &options.store));
    huddle_group* group = nullptr;
    expect_failure(huddle_join(&options, &group), HUDDLE_ERROR_ARGUMENT, -1,
                   "private daemon of another user");
    checked.reach();
    const Descriptor listener(::socket(AF_UNIX, SOCK_STREAM, 0));
    const UnixAddress address(socket);
    ASSERT_TRUE(
        eventually([&] { return bind(listener.get(), address.get(), address.size()) == 0; }));
    ASSERT_EQ(listen(listener.get(), 8), 0);
    squatting.reach();
    joined.await(2);
    // The job has connected, to see whose socket it is, and has said nothing.
    char byte = 0;
    EXPECT_EQ(read(Descriptor(accept(listener.get(), nullptr, nullptr)).get(), &byte, 1), 0);
  });
  squatting.await();
  start(0, 1, body);
  EXPECT_EQ(other.wait(), 0);
  finish();
}

class JobDaemonOnMachines : public JobDaemon {
 protected:
  void SetUp() override {
    JobDaemon::SetUp();
    REQUIRE_OR_SKIP(Namespaces::are_possible(), "root, ip and nft, to make network namespaces");
    machines_.emplace(3);
    for (const int i : {0, 1, 2}) {
      machines_->run(i, concat("ip address add ", Namespaces::address(i), "/24 dev eth0"));
    }
  }

  std::optional<Namespaces> machines_;
};

TEST_F(JobDaemonOnMachines, ListensOnThePortsThatAFirewallLetsThrough) {
  machines_->drop(1, "tcp flags syn / syn,ack tcp dport != { 31000, 31001 }");
  const auto body = [&](Self& self) {
    machines_->enter(self.rank);
    join_and_sum(self);
  };
  // The second job starts while the daemons of the first still have the ports.
  for (const char* job : {"first", "second"}) {
    for (const int rank : {0, 1})
      start(rank, 2, body, {{"HUDDLE_LISTEN", ":31000"}, {"HUDDLE_JOB", job}});
    finish();
  }
  start(0, 1,
        [](Self& self) {
          expect_failure(huddle_join(nullptr, &self.group), HUDDLE_ERROR_ARGUMENT, -1,
                         "HUDDLE_LISTEN is \"31000\", but must be ADDR:PORT");
        },
        {{"HUDDLE_LISTEN", "31000"}});
  finish();
}

TEST_F(JobDaemonOnMachines, RefusesToListenAtAnotherNodesAddress) {
  const auto body = [&](Self& self) {
    machines_->enter(self.rank);
    expect_failure(huddle_join(nullptr, &self.group), HUDDLE_ERROR_SYSTEM, 1,
                   "HUDDLE_LISTEN: cannot listen on 10.77.0.1:31000");
  };
  for (const int rank : {0, 1}) start(rank, 2, body, {{"HUDDLE_LISTEN", "10.77.0.1:31000"}});
  finish();
}

TEST_F(JobDaemonOnMachines, StaysToTellOfADeathDuringABlip) {
  Milestone under_way;
  const auto body = [&](Self& self) {
    machines_->enter(self.rank);
    ASSERT_OK(huddle_join(nullptr, &self.group));
    expect_failure(sum_until_it_fails(self, under_way), HUDDLE_ERROR_RANK_LOST, 1, "died");
    expect_shrink_to(self, {0});
  };
  start(0, 2, body);
  const Process& victim = start(1, 2, body);
  under_way.await(2);
  machines_->drop(0, "");
  machines_->drop(1, "");
  victim.signal(SIGKILL);
  // This outlasts the time after which an idle daemon exits.
  std::this_thread::sleep_for(std::chrono::seconds(4));
  machines_->heal();
  EXPECT_EQ(ranks_.front().wait(), 0);
  EXPECT_TRUE(eventually([&] { return daemons().empty(); }));
}

TEST_F(JobDaemonOnMachines, OwesNothingWhenItsContainerEnds) {
  for (const int i : {0, 1, 2}) {
    machines_->run(i, "tc qdisc add dev eth0 root tbf rate 2mbit burst 16k latency 400ms");
  }
  for (const bool leaves : {true, kSanitized}) {
    const auto in_container = [&](Self& self) {
      machines_->enter(self.rank);
      ASSERT_EQ(unshare(CLONE_NEWPID), 0);
      // When this process, the first of its namespace, exits, the kernel kills the daemon.
      if (const pid_t first = fork()) {
        int status = -1;
        waitpid(first, &status, 0);
        _exit(status == 0 ? 0 : 1);
      }
      Words tensor(Memory::kPrivate, 15'000);
      if (self.rank == 0) tensor.fill(input_of(0));
      EXPECT_OK(huddle_join(nullptr, &self.group));
      // The root finishes these as soon as it has copied them, long before they arrive.
      std::array<huddle_request*, 4> requests{};
      std::deque<Words> copies;
      for (huddle_request*& request : requests) {
        EXPECT_OK(huddle_broadcast(self.group, tensor.data(),
                                   copies.emplace_back(Memory::kPrivate, tensor.size()).data(),
                                   tensor.size(), HUDDLE_UINT32, 0, nullptr, &request));
      }
      for (huddle_request* request : requests) harness::finish(request);
      EXPECT_TRUE(copies.back().holds(input_of(0)));
      if (leaves) {
        EXPECT_OK(huddle_leave(self.group));
      }
      const int code = HasFailure() ? 1 : 0;
      // Leak checks need /proc, which is not this namespace's.
      if (kSanitized) _exit(code);
      std::exit(code);
    };
    for (const int rank : {0, 1, 2}) start(rank, 3, in_container, {{"HUDDLE_JOB", "one"}});
    finish();
  }
}

}  // namespace
}  // namespace huddle::harness
