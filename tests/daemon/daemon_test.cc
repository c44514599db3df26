// The daemon as a whole: its metrics, links, use of resources, flags and protocol versions.

#include <poll.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <thread>

#include "base/codec.h"
#include "base/unix_channel.h"
#include "daemon/net/connect/handshake.h"
#include "shm/messages/messages.h"
#include "tests/harness/tensor.h"

namespace huddle::harness {
namespace {

using testing::HasSubstr;

UnixChannel connect_to(const Daemon& daemon) {
  Descriptor socket(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const UnixAddress address{daemon.socket()};
  EXPECT_EQ(::connect(socket.get(), address.get(), address.size()), 0);
  return UnixChannel(std::move(socket));
}

TEST(Daemon, CountsEachCollectiveOncePerNodeAndTimesIt) {
  Nodes nodes(2);
  Job(nodes, {0, 0, 1, 1}, [](Self& self) {
    for (int i = 0; i < 5; ++i) expect_working_sum(self, 1000);
    expect_working_sum(self, 1 << 20);
    EXPECT_EQ(huddle_allreduce(self.group, nullptr, nullptr, 1, HUDDLE_INT8, HUDDLE_SUM, nullptr,
                               nullptr),
              HUDDLE_ERROR_ARGUMENT);
    EXPECT_OK(huddle_barrier(self.group, nullptr, nullptr));
  }).finish();

  for (const int node : {0, 1}) {
    const Daemon& daemon = nodes[node];
    const std::string allreduce = "op=\"allreduce\"";
    EXPECT_EQ(daemon.metric("huddle_operations_total", {allreduce, "status=\"ok\""}), 6);
    EXPECT_EQ(daemon.metric("huddle_operations_total", {allreduce, "status=\"argument\""}), 1);
    EXPECT_EQ(daemon.metric("huddle_operations_total", {"op=\"barrier\""}), 1);
    EXPECT_EQ(daemon.metric("huddle_operation_bytes_total", {allreduce}), 5 * 4000 + (4 << 20));
    EXPECT_EQ(daemon.metric("huddle_errors_total"), 1);
    EXPECT_EQ(daemon.metric("huddle_operation_duration_seconds_count", {allreduce}), 6);
    EXPECT_GT(daemon.metric("huddle_operation_duration_seconds_sum",
                            {"size=\"1M-16M\"", "algorithm=\"ring_chunked\""}),
              0);
  }
}

TEST(Daemon, ServesManyJobsAtOnceOverOneLink) {
  Nodes nodes(2);
  std::deque<Job> jobs;
  for (std::uint32_t job = 0; job < 6; ++job) {
    jobs.emplace_back(
        nodes, job % 2 == 0 ? Placement{0, 1} : Placement{1, 0, 0}, [job](Self& self) {
          for (std::uint32_t i = 0; i < 30; ++i) {
            expect_working_sum(self, i * i * 500, alternating(self.rank), job * 100 + i);
          }
        });
  }
  jobs.clear();
  EXPECT_EQ(nodes[0].metric("huddle_links_opened_total"), 1);
  EXPECT_EQ(nodes[1].metric("huddle_links_opened_total"), 1);
}

TEST(Daemon, OpensNoLinkUntilACallNeedsOne) {
  Nodes nodes(2);
  Job(nodes, {0, 1}, [](Self&) {}).finish();
  EXPECT_EQ(nodes[0].metric("huddle_links_opened_total"), 0);
}

TEST(Daemon, OpensEveryLinkAtJoinWhenAskedTo) {
  Nodes nodes(4);
  const auto body = [&](Self& self) {
    huddle_join_options options = HUDDLE_JOIN_OPTIONS_INIT;
    options.flags = HUDDLE_JOIN_EAGER_LINKS;
    ASSERT_OK(huddle_join(&options, &self.group));
    EXPECT_EQ(nodes[self.rank].metric("huddle_links_opened_total"), 3);
    expect_working_sum(self);
  };
  Job(nodes, {0, 1, 2, 3}, body, Job::Start::kUnjoined).finish();
}

TEST(Daemon, ManyFirstCallsFromBothEndsAtOnceMakeExactlyOneLink) {
  constexpr int kThreads = 6;
  for (int round = 0; round < 5; ++round) {
    Nodes nodes(2);
    Milestone joined;
    const auto first_calls = [&](const Self& self, int thread) {
      const Self own = join_named(self, concat("group ", thread).c_str());
      Tensor<std::uint32_t> a(alternating(thread), 10);
      Tensor<std::uint32_t> b(Memory::kShared, 100'000);
      a.fill(input_of(self.rank, 1));
      b.fill(input_of(self.rank, 2));
      const huddle_tensor tensors[] = {{a.data(), a.data(), a.size()},
                                       {b.data(), b.data(), b.size()}};
      joined.reach();
      joined.await(2 * kThreads);

      int theirs = -1;
      huddle_request* send = nullptr;
      EXPECT_OK(
          huddle_send(own.group, &self.rank, 1, HUDDLE_INT32, 1 - self.rank, 0, nullptr, &send));
      EXPECT_OK(huddle_allreduce_coalesced(own.group, tensors, 2, HUDDLE_UINT32, HUDDLE_SUM,
                                           nullptr, nullptr));
      EXPECT_OK(huddle_recv(own.group, &theirs, 1, HUDDLE_INT32, 1 - self.rank, 0, nullptr, nullptr,
                            nullptr));
      finish(send);
      EXPECT_EQ(theirs, 1 - self.rank);
      EXPECT_TRUE(a.holds(sum_of(2, 1)));
      EXPECT_TRUE(b.holds(sum_of(2, 2)));
      EXPECT_OK(huddle_leave(own.group));
    };
    Job(nodes, {0, 1}, [&](Self& self) {
      std::vector<std::jthread> threads(kThreads);
      for (int i = 0; i < kThreads; ++i) threads[i] = std::jthread(first_calls, self, i);
    }).finish();
    for (const int node : {0, 1}) {
      EXPECT_EQ(nodes[node].metric("huddle_links_opened_total"), 1);
      EXPECT_EQ(nodes[node].metric("huddle_strangers_dropped_total"), 0);
    }
  }
}

TEST(Daemon, ShortOfDescriptorsRefusesNewcomersAndServesItsGroups) {
  Nodes nodes(2);
  const rlimit limit{80, 80};
  ASSERT_EQ(prlimit(nodes[0].pid(), RLIMIT_NOFILE, &limit, nullptr), 0);
  Milestone joined;
  Milestone crowded;
  Job job(nodes, {0, 1}, [&](Self& self) {
    joined.reach();
    crowded.await();
    if (self.rank == 0) {
      huddle_group* other = nullptr;
      expect_failure(huddle_join(nullptr, &other), HUDDLE_ERROR_QUOTA, -1,
                     "needs [0-9]+ free descriptors to take a client, but has [0-9]+");
    }
    expect_working_sum(self, 1000, Memory::kShared);
  });
  joined.await(2);
  std::vector<UnixChannel> crowd;
  while (crowd.size() < 80) crowd.push_back(connect_to(nodes[0]));
  crowded.reach();
  job.finish();
}

TEST(Daemon, AndItsWaitingRanksUseUnderOnePercentOfACore) {
  Nodes nodes(2);
  Milestone waiting;
  Milestone measured;
  Job job(nodes, {0, 0, 1}, [&](Self& self) {
    expect_working_sum(self, 4 << 20, Memory::kShared);
    waiting.reach();
    if (self.rank == 2) measured.await();
    EXPECT_OK(huddle_barrier(self.group, nullptr, nullptr));
  });
  waiting.await(3);
  constexpr std::chrono::milliseconds kSpan{3000};
  std::map<pid_t, Duration> before;
  for (const pid_t pid : {nodes[0].pid(), nodes[1].pid(), job[0].pid()})
    before[pid] = cpu_time(pid);
  std::this_thread::sleep_for(kSpan);
  for (const auto& [pid, start] : before) EXPECT_LT(cpu_time(pid) - start, kSpan / 100);
  measured.reach();
}

TEST(Daemon, OwnMemoryDoesNotGrowWithTensorsAndIsSmallWhenIdle) {
  if (kSanitized) GTEST_SKIP() << "a sanitizer's own memory hides the daemon's";
  Nodes nodes(2);
  const pid_t daemon = nodes[0].pid();
  Job job(nodes, {0, 0, 1},
          [](Self& self) { expect_working_sum(self, 128 << 20, alternating(self.rank)); });
  long most_kib = 0;
  while (job[0].running()) {
    most_kib = std::max(most_kib, process_status(daemon, "RssAnon"));
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  job.finish();
  EXPECT_LT(most_kib, 16'000) << "for tensors of 512 MiB";
  EXPECT_TRUE(eventually([&] { return process_status(daemon, "VmRSS") * 1024 < 30'000'000; }));
}

/// Starts a daemon through `launcher`, and counts its worker threads after a large call.
int workers_under(const std::vector<std::string>& launcher) {
  Nodes nodes(0);
  const Daemon& daemon = nodes.add({}, launcher);
  Job(nodes, {0, 0}, [](Self& self) {
    expect_working_sum(self, 4 << 20, Memory::kShared);
  }).finish();
  int workers = 0;
  const std::string tasks = concat("/proc/", daemon.pid(), "/task");
  for (const auto& task : std::filesystem::directory_iterator(tasks)) {
    std::string name;
    std::ifstream(task.path() / "comm") >> name;
    workers += name == "huddled-worker" ? 1 : 0;
  }
  return workers;
}

TEST(Daemon, StartsNoWorkerUnderAnAffinityOrAQuotaOfOneCpu) {
  if (workers_under({}) == 0) GTEST_SKIP() << "it has only one CPU here anyway";
  EXPECT_EQ(workers_under({"taskset", "-c", std::to_string(sched_getcpu())}), 0);

  const bool is_version_1 = std::filesystem::exists("/sys/fs/cgroup/cpu/cpu.cfs_quota_us");
  const auto cgroup = concat("/sys/fs/cgroup/", is_version_1 ? "cpu/" : "", "test", getpid());
  if (mkdir(cgroup.c_str(), 0755) != 0) GTEST_SKIP() << "this user may not make a cgroup";
  const bool is_limited =
      static_cast<bool>(std::ofstream(cgroup + (is_version_1 ? "/cpu.cfs_quota_us" : "/cpu.max"))
                        << 150'000 << std::flush);
  const std::string enter = "echo $$ >" + cgroup + "/cgroup.procs && exec \"$@\"";
  if (is_limited) {
    EXPECT_EQ(workers_under({"sh", "-c", enter, "sh"}), 0);
  }
  EXPECT_EQ(rmdir(cgroup.c_str()), 0);
  if (!is_limited) GTEST_SKIP() << "cgroups here have no CPU controller";
}

TEST(Daemon, RemovesItsSocketWhenStoppedAndReplacesADeadOnes) {
  const TempDir directory;
  const std::string socket = directory / "socket";
  const std::vector<std::string> command{huddled_path(), "--socket",  socket, "--listen",
                                         "127.0.0.1:0",  "--metrics", "off"};
  for (const int signal : {SIGKILL, SIGTERM}) {
    Process daemon(command);
    ASSERT_TRUE(eventually([&] { return daemon.output().find("ready") != std::string::npos; }));
    Process rival(command);
    EXPECT_EQ(rival.wait(), 1);
    EXPECT_THAT(rival.output(), HasSubstr("another daemon listens at " + socket));
    daemon.signal(signal);
    EXPECT_EQ(daemon.wait(), signal == SIGKILL ? 128 + SIGKILL : 0);
  }
  EXPECT_THAT(list_directory(directory.path()), testing::IsEmpty());
}

TEST(Daemon, ABadFlagOrABusyPortIsNamed) {
  const Daemon holder;
  const TempDir directory;
  std::ofstream(directory / "file") << "precious";
  const auto expect_refusal = [&](const Environment& changes, const std::string& words) {
    Environment flags = changes;
    flags.insert(
        {{"--socket", directory / "s"}, {"--listen", "127.0.0.1:0"}, {"--metrics", "off"}});
    std::vector<std::string> command{huddled_path()};
    for (const auto& [flag, value] : flags) command.insert(command.end(), {flag, value});
    Process daemon(command);
    EXPECT_GT(daemon.wait(), 0);
    EXPECT_THAT(daemon.output(), testing::ContainsRegex(words));
  };
  const std::string busy = concat("127.0.0.1:", holder.metrics_port());
  expect_refusal({{"--metrics", busy}}, "--metrics: cannot listen on " + busy + ": .* in use");
  expect_refusal({{"--listen", busy}}, "--listen: cannot listen on " + busy + ": .* in use");
  expect_refusal({{"--listen", "29600"}}, "--listen: \"29600\" is not ADDR:PORT");
  expect_refusal({{"--socket", directory / "file"}}, "exists, and is not a socket");
  expect_refusal({{"--socket", std::string(200, 'x')}}, "has 200 bytes, but must have 1 to 107");
  EXPECT_EQ(read_file(directory / "file"), "precious");
}

TEST(Daemon, RefusesAClientOfAnotherProtocolWithBothVersions) {
  const Daemon daemon;
  UnixChannel channel = connect_to(daemon);
  channel.send(encode(shm::Request(shm::Hello{99, "9.9.9"})), {}, kNever);
  std::optional<std::string> reply;
  ASSERT_TRUE(eventually([&] { return (reply = channel.receive()).has_value(); }));
  const auto refusal = std::get<StatusError>(decode<shm::Reply>(*reply));
  EXPECT_EQ(refusal.status, HUDDLE_ERROR_VERSION);
  EXPECT_THAT(refusal.message,
              HasSubstr("\"9.9.9\" (protocol 99), but huddled is \"" HUDDLE_RELEASE));
}

TEST(Daemon, RefusesAPeerOfAnotherProtocolAndTellsItsOwn) {
  Daemon daemon;
  const Descriptor link = connect_to_loopback(daemon.control_port() + 1);
  daemon::LinkHello hello{.protocol = 99};
  ASSERT_EQ(::write(link.get(), &hello, sizeof hello), ssize_t{sizeof hello});
  ASSERT_EQ(::recv(link.get(), &hello, sizeof hello, MSG_WAITALL), ssize_t{sizeof hello});
  EXPECT_EQ(hello.protocol, daemon::kPeerProtocol);
  EXPECT_EQ(::read(link.get(), &hello, 1), 0);
  EXPECT_TRUE(eventually([&] {
    return daemon.process().output().find("speaks peer protocol 99") != std::string::npos;
  }));
}

TEST(Daemon, StrangersOnItsPortsStopNeitherCollectivesNorScrapes) {
  Nodes nodes(2);
  const Daemon& daemon = nodes[0];
  const std::string nonsense(5000, '\x7f');
  std::vector<Descriptor> strangers;
  for (const int port :
       {+daemon.control_port(), daemon.control_port() + 1, +daemon.metrics_port()}) {
    for (int i = 0; i < 8; ++i) {
      strangers.push_back(connect_to_loopback(static_cast<std::uint16_t>(port)));
      if (i % 2 == 0)
        ::send(strangers.back().get(), nonsense.data(), nonsense.size(), MSG_NOSIGNAL);
    }
  }
  const UnixChannel local = connect_to(daemon);
  ::send(local.fd(), nonsense.data(), nonsense.size(), MSG_NOSIGNAL);
  EXPECT_TRUE(await(local.fd(), POLLRDHUP, Clock::now() + kWaitTimeout));

  Job(nodes, {0, 1}, [](Self& self) { expect_working_sum(self); }).finish();
  EXPECT_GE(daemon.metric("huddle_strangers_dropped_total"), 4);
}

TEST(Daemon, WorksOverIpv6) {
  if (read_file("/proc/net/if_inet6").find(" lo") == std::string::npos) {
    GTEST_SKIP() << "this machine has no IPv6 loopback address";
  }
  Nodes nodes(2, {"--listen", "[::1]:0"});
  Job(nodes, {0, 1}, [](Self& self) { expect_working_sum(self); }).finish();
}

}  // namespace
}  // namespace huddle::harness
