// A job must get the cluster key and the interfaces that it asks for, also from the private daemons
// that its ranks start.
#include <sched.h>
#include <sys/mount.h>

#include <sstream>

#include "tests/daemon/cluster/machines.h"

namespace huddle::harness {
namespace {

using testing::Each;
using testing::StartsWith;

constexpr const char* kKeyText = "0123456789abcdef0123456789abcdef";

class Protection : public Network {
 protected:
  ~Protection() override {
    // Private daemons exit by themselves, and keep the namespaces in use until they do.
    for (int i = 0; machines_ && i < 2; ++i) {
      EXPECT_TRUE(eventually([&] { return !has_private_daemon(i); }));
    }
  }

  /// Runs a job on the machines. Each rank has a /run of its own, so it sees no Huddle service
  /// unless `prepare` gives it one.
  void run_on(const Placement& placement, const std::function<void(int rank)>& prepare,
              const Job::Body& body) {
    const TempDir store;
    const int size = static_cast<int>(placement.size());
    std::deque<Process> ranks;
    for (const int machine : placement) {
      Self self{static_cast<int>(ranks.size()), size};
      const auto main = [&] {
        machines_->enter(machine);
        ASSERT_TRUE(unshare(CLONE_NEWNS) == 0 &&
                    mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) == 0 &&
                    mount("own", "/run", "tmpfs", 0, nullptr) == 0);
        prepare(self.rank);
        ASSERT_OK(huddle_join(nullptr, &self.group));
        expect_working_sum(self);
        body(self);
        EXPECT_OK(huddle_barrier(self.group, nullptr, nullptr));
        EXPECT_OK(huddle_leave(self.group));
      };
      ranks.emplace_back(main, Environment{{"RANK", concat(self.rank)},
                                           {"WORLD_SIZE", concat(size)},
                                           {"HUDDLE_STORE", "file://" + store.path()},
                                           {"HUDDLE_SOCKET", ""},
                                           {"TMPDIR", temp_.path()}});
    }
    for (Process& rank : ranks) EXPECT_EQ(rank.wait(), 0);
  }

  bool has_private_daemon(int machine) const {
    std::vector<std::string> command = machines_->inside(machine);
    command.insert(command.end(), {"ss", "-Hlx"});
    return output_of(command).find(temp_.path()) != std::string::npos;
  }

  static std::string output_of(const std::vector<std::string>& command) {
    Process process(command);
    EXPECT_EQ(process.wait(), 0);
    return process.output();
  }

  /// Lists the listening TCP sockets of this process's namespace, each as in "127.0.0.1:4001".
  static std::vector<std::string> listening() {
    std::istringstream words(output_of({"sh", "-c", "ss -Hltn | awk '{print $4}'"}));
    return {std::istream_iterator<std::string>(words), {}};
  }

  /// Broadcasts some text, and checks whether it can be read in the packets on the wire.
  void expect_readable(const Self& self, bool is_readable) const {
    const std::string mark = "PLAINTEXT-MARK-0";
    const Descriptor tap = Namespaces::tap();
    std::string text = self.rank == 0 ? mark : std::string(mark.size(), ' ');
    ASSERT_OK(huddle_barrier(self.group, nullptr, nullptr));
    ASSERT_OK(huddle_broadcast(self.group, text.data(), text.data(), text.size(), HUDDLE_UINT8, 0,
                               nullptr, nullptr));
    if (self.rank == 0) return;
    std::string wire;
    std::array<char, 65'536> packet{};
    for (ssize_t bytes = 0; (bytes = recv(tap.get(), packet.data(), packet.size(), 0)) > 0;) {
      wire.append(packet.data(), static_cast<std::size_t>(bytes));
    }
    EXPECT_EQ(text, mark);
    EXPECT_EQ(wire.find(mark) != std::string::npos, is_readable);
  }

  void configure(const std::string& text) const { std::ofstream(config_) << text; }
  void name_configuration() const { setenv("HUDDLE_CONFIG", config_.c_str(), 1); }

  const TempDir temp_;
  const TempDir folder_;
  const std::string config_ = folder_ / "huddled.toml";
  const PrivateFile key_{kKeyText};
  const std::string with_key_ = concat("cluster_key = \"", key_.path(), "\"\n");
};

TEST_F(Protection, AKeyIsAppliedThoughAServiceWithoutItRuns) {
  make_machines(2);
  start_daemons(2);
  for (const bool has_key : {false, true}) {
    configure(has_key ? with_key_ : "");
    const auto see_service = [&](int rank) {
      name_configuration();
      ASSERT_TRUE(mkdir("/run/huddle", 0755) == 0 &&
                  symlink(nodes_[rank].socket().c_str(), "/run/huddle/huddled.sock") == 0);
    };
    run_on({0, 1}, see_service, [&](Self& self) { expect_readable(self, !has_key); });
  }
}

TEST_F(Protection, AKeyIsAppliedThoughADaemonRunsFromBeforeItWasAdded) {
  make_machines(2);
  configure("");
  run_on(
      {0, 1}, [&](int /*rank*/) { name_configuration(); },
      [&](Self& self) {
        expect_readable(self, true);
        if (self.rank == 0) configure(with_key_);
        ASSERT_OK(huddle_barrier(self.group, nullptr, nullptr));
        const Self later = join_named(self, "later");
        expect_readable(later, false);
        EXPECT_OK(huddle_leave(later.group));
      });
}

TEST_F(Protection, DaemonsOfOneMachineListenOnLoopbackAlone) {
  make_machines(2);
  for (const char* interfaces : {"", "lo", "eth0"}) {
    const auto separate = [&](int rank) {
      setenv("HUDDLE_IFNAME", interfaces, 1);
      setenv("HUDDLE_JOB", "one", 1);
      setenv("SLURM_JOB_ID", concat(rank).c_str(), 1);
    };
    run_on({0, 0}, separate, [](Self& /*self*/) {
      EXPECT_GE(listening().size(), 4U);
      EXPECT_THAT(listening(), Each(StartsWith("127.0.0.1:")));
    });
  }
}

TEST_F(Protection, DaemonsListenOnlyOnTheInterfaceOrAddressThatWasNamed) {
  make_machines(2);
  for (const int i : {0, 1}) {
    machines_->run(i, concat("ip link add side up type veth && ip address add 10.78.0.", i + 1,
                             "/24 dev side"));
  }
  const auto only_eth0 = [](Self& /*self*/) {
    EXPECT_THAT(listening(),
                testing::AllOf(testing::Not(testing::IsEmpty()), Each(StartsWith("10.77.0."))));
  };
  run_on(
      {0, 1}, [](int /*rank*/) { setenv("HUDDLE_IFNAME", "eth0", 1); }, only_eth0);
  const auto name_address = [&](int rank) {
    const std::string path = concat(config_, rank);
    std::ofstream(path) << concat("listen = \"", Namespaces::address(rank), ":29600\"");
    setenv("HUDDLE_CONFIG", path.c_str(), 1);
  };
  run_on({0, 1}, name_address, only_eth0);
}

TEST_F(Protection, ADaemonThatBeganOnLoopbackIsOpenedWhenARankOnAnotherMachineComes) {
  make_machines(2);
  const auto prepare = [](int rank) {
    setenv("HUDDLE_JOB", "one", 1);
    setenv("SLURM_JOB_ID", concat(rank).c_str(), 1);
    if (rank == 2) {
      EXPECT_EQ(Process({"sleep", "1"}).wait(), 0);
    }
  };
  run_on({0, 0, 1}, prepare, [](Self& self) { expect_working_sum(self, 300'000); });
}

TEST_F(Protection, AStoreForOneMachineListensOnlyWhereItsNameLeads) {
  make_machines(2);
  const std::string hosts = folder_ / "hosts";
  std::ofstream(hosts) << "127.0.1.1 head\n";
  const auto prepare = [&](int rank) {
    ASSERT_EQ(mount(hosts.c_str(), "/etc/hosts", nullptr, MS_BIND, nullptr), 0);
    setenv("HUDDLE_STORE", "tcp://head:29501", 1);
    setenv("LOCAL_WORLD_SIZE", "2", 1);
    if (rank == 0) return;
    EXPECT_TRUE(eventually([] { return !listening().empty(); }));
    EXPECT_THAT(listening(), testing::ElementsAre("127.0.1.1:29501"));
  };
  run_on({0, 0}, prepare, [](Self& /*self*/) {});
}

TEST_F(Protection, ALinkWithOnlyLinkLocalAddressesCarriesAJob) {
  if (read_file("/proc/net/if_inet6").empty()) GTEST_SKIP() << "this kernel has no IPv6";
  make_machines(2, /*with_addresses=*/false);
  // The interfaces at the two ends of a link may have different names.
  machines_->run(1, "ip link set eth0 down && ip link set eth0 name wire up");
  for (const int i : {0, 1}) {
    machines_->run(i,
                   "timeout 60 sh -c 'until ip -6 address show scope link -tentative | "
                   "grep -q fe80; do sleep 0.1; done'");
  }
  for (const bool is_named : {true, false}) {
    const auto prepare = [&](int rank) {
      if (is_named) setenv("GLOO_SOCKET_IFNAME", rank == 0 ? "eth0" : "wire", 1);
    };
    run_on({0, 1}, prepare, [](Self& self) { expect_working_sum(self, 300'000); });
  }
  start_daemons(2);
  expect_working_job({0, 1});
}

TEST(WantedKey, ThatANamedDaemonLacksFailsAJoinThatSpansNodes) {
  const PrivateFile key(kKeyText);
  const PrivateFile config(concat("cluster_key = \"", key.path(), "\"\n"));
  for (const Environment& setting : {Environment{{"HUDDLE_CONFIG", config.path()}},
                                     Environment{{"GLOO_DEVICE_TRANSPORT", "TCP_TLS"}}}) {
    const auto join = [&](Self& self) {
      const auto& [name, value] = *setting.begin();
      if (self.rank == 1) setenv(name.c_str(), value.c_str(), 1);
      return huddle_join(nullptr, &self.group);
    };
    const auto is_refused = [&](Self& self) {
      expect_failure(join(self), HUDDLE_ERROR_MISMATCH, 1,
                     setting.begin()->first + ".* but its daemon has no cluster key");
    };
    const auto succeeds = [&](Self& self) { EXPECT_OK(join(self)); };
    run({0, 1}, is_refused, Job::Start::kUnjoined);
    // A group on one node needs no key, because none of its data reaches a network.
    run({0, 0}, succeeds, Job::Start::kUnjoined);
    Nodes keyed(2, {"--cluster-key", key.path()});
    Job(keyed, {0, 1}, succeeds, Job::Start::kUnjoined).finish();
  }
}

TEST(WantedKey, ThatAReloadHasBroughtFailsJoinsThatSpanNodesUntilARestart) {
  const PrivateFile key(kKeyText);
  const PrivateFile config("");
  Nodes nodes(1);
  Daemon& daemon = nodes.add({"--config", config.path()});
  std::ofstream(config.path()) << concat("cluster_key = \"", key.path(), "\"\n");
  daemon.process().signal(SIGHUP);
  ASSERT_TRUE(
      eventually([&] { return daemon.process().output().find("reloaded") != std::string::npos; }));
  const auto body = [](Self& self) {
    expect_failure(huddle_join(nullptr, &self.group), HUDDLE_ERROR_MISMATCH, 1,
                   "not encrypted until it is restarted");
  };
  Job(nodes, {0, 1}, body, Job::Start::kUnjoined).finish();
  Job(nodes, {1, 1}, [](Self& self) { expect_working_sum(self); }).finish();
}

}  // namespace
}  // namespace huddle::harness
