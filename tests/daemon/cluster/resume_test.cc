// Jobs that go on through resets, blips and stopped nodes. scripts/test-integration runs these with
// HUDDLE_TEST_RESETS=1000 and HUDDLE_TEST_OUTAGE_SECONDS=60.
#include <random>
#include <thread>

#include "tests/daemon/cluster/machines.h"
#include "tests/harness/workload.h"

namespace huddle::harness {
namespace {

using namespace std::chrono_literals;
using testing::ContainsRegex;

int setting(const char* name, int otherwise) {
  const char* text = std::getenv(name);
  return text != nullptr ? std::stoi(text) : otherwise;
}

/// The default is long enough for the connections to be dropped as stalled.
std::chrono::seconds outage() {
  return std::chrono::seconds(setting("HUDDLE_TEST_OUTAGE_SECONDS", 7));
}

class Resume : public Network {
 protected:
  /// These daemons have the default peer timeout.
  void start_nodes(int count, std::vector<std::string> arguments = {}) {
    make_machines(count);
    arguments.insert(arguments.end(), {"--listen", ":29600"});
    for (int i = 0; i < count; ++i) nodes_.add(arguments, machines_->inside(i));
  }

  /// Resets a node's connections that fit a filter of `ss`, and returns how many there were.
  int reset(int node, const std::string& filter) {
    std::vector<std::string> command = machines_->inside(node);
    command.insert(command.end(), {"ss", "-HKtn", "state", "established", filter});
    Process ss(command);
    EXPECT_EQ(ss.wait(), 0);
    return static_cast<int>(std::ranges::count(ss.output(), '\n'));
  }

  void expect_metric_above(int node, const char* name, const std::vector<std::string>& labels,
                           double least) {
    Process scraper([&] {
      machines_->enter(node);
      EXPECT_GT(nodes_[node].metric(name, labels), least) << name;
    });
    EXPECT_EQ(scraper.wait(), 0);
  }

  void work_through_resets() {
    constexpr std::array kFilters{"dport = :29600", "sport = :29600", "dport = :29601",
                                  "sport = :29601"};
    Job job(nodes_, {0, 1, 1, 2}, works_until(stop_, rounds_));
    rounds_.await();
    std::mt19937 random(std::random_device{}());
    const int wanted = setting("HUDDLE_TEST_RESETS", 100);
    for (int resets = 0, attempts = 0; resets < wanted; ++attempts) {
      ASSERT_LT(attempts, 20 * wanted) << "the connections do not come back";
      std::this_thread::sleep_for(std::chrono::microseconds(random() % 40'000));
      resets +=
          reset(static_cast<int>(random() % 3), kFilters[random() % kFilters.size()]) != 0 ? 1 : 0;
    }
    EXPECT_GT(rounds_.count(), 2) << "the job made no progress between the resets";
    stop_.reach();
    job.finish();
    for (const char* connection : {R"(connection="link")", R"(connection="control")"}) {
      expect_metric_above(0, "huddle_reconnections_total", {connection}, 0);
    }
  }

  /// Waits for node 0 to name node 1 as silent, and then until the outage is over.
  void expect_named_during_outage() {
    const Time began = Clock::now();
    EXPECT_TRUE(eventually([&] { return log_of_node_0().find("is silent") != std::string::npos; }));
    EXPECT_THAT(
        log_of_node_0(),
        ContainsRegex("is silent: the daemon at 10.77.0.2:29600 has been silent for [5-9]"));
    expect_metric_above(0, "huddle_peer_silence_seconds", {"10.77.0.2:29600"}, 4);
    std::this_thread::sleep_until(began + outage());
  }

  void expect_to_go_on(Job& job) {
    rounds_.await(rounds_.count() + 2);
    stop_.reach();
    job.finish();
    EXPECT_TRUE(
        eventually([&] { return log_of_node_0().find("answers again") != std::string::npos; }));
  }

  std::string log_of_node_0() { return nodes_[0].process().output(); }

  Milestone stop_;
  Milestone rounds_;
};

TEST_F(Resume, AfterResetsAtRandomMoments) {
  start_nodes(3);
  work_through_resets();
}

TEST_F(Resume, AfterResetsAtRandomMomentsWithAClusterKey) {
  const PrivateFile key("0123456789abcdef0123456789abcdef");
  start_nodes(3, {"--cluster-key", key.path()});
  work_through_resets();
}

TEST_F(Resume, AfterABlipInWhichTheSilentNodeIsNamed) {
  start_nodes(3);
  Job job(nodes_, {0, 1, 1, 2}, works_until(stop_, rounds_));
  rounds_.await();
  machines_->drop(1, "");
  expect_named_during_outage();
  machines_->heal();
  expect_to_go_on(job);
}

TEST_F(Resume, AfterANodeHasBeenStoppedAndNamed) {
  start_nodes(3);
  Job job(nodes_, {0, 1, 1, 2}, works_until(stop_, rounds_));
  rounds_.await();
  const std::array stopped{&job[1], &job[2], &nodes_[1].process()};
  for (const Process* process : stopped) process->freeze();
  expect_named_during_outage();
  for (const Process* process : stopped) process->signal(SIGCONT);
  expect_to_go_on(job);
}

TEST_F(Resume, WhenAFirewallHasForgottenTheConnectionsOfAnEarlierJob) {
  start_nodes(2);
  expect_working_job({0, 1});
  // From here on, only the connections that begin with a SYN pass.
  for (const int node : {0, 1}) {
    machines_->run(
        node,
        "nft 'add table inet wall; add set inet wall known { type inet_service; flags dynamic; }; "
        "add chain inet wall in { type filter hook input priority 0; }; "
        "add rule inet wall in tcp dport { 29600, 29601 } tcp flags syn add @known { tcp sport }; "
        "add rule inet wall in tcp dport { 29600, 29601 } tcp sport != @known drop'");
  }
  expect_working_job({0, 1});
}

TEST_F(Resume, ButNotAfterADeathWhoseAddressHasGoneWithIt) {
  start_nodes(2);
  Milestone under_way;
  Job job(nodes_, {0, 1}, [&](Self& self) {
    const huddle_status status = sum_until_it_fails(self, under_way);
    if (self.rank == 0) expect_failure(status, HUDDLE_ERROR_DAEMON_LOST, 1, "has hung up");
  });
  under_way.await(2);
  // The close arrives, but no attempt to connect is answered.
  machines_->drop(1, "tcp flags syn");
  nodes_[1].end_with(SIGKILL);
}

}  // namespace
}  // namespace huddle::harness
