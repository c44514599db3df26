// A link with a round trip of 20 ms, on which the window of slices has to widen.
#include <cmath>

#include "tests/daemon/net/fixture.h"

namespace huddle::harness {
namespace {

constexpr std::size_t kCount = 8 << 20;
constexpr std::uint64_t kMiB = 1 << 20;

class LongLink : public Network {
 protected:
  void start(const Arguments& more = {}) {
    REQUIRE_OR_SKIP(access("/dev/net/tun", W_OK) == 0, "/dev/net/tun, to delay packets");
    make_machines(2, /*with_addresses=*/false);
    for (const int node : {0, 1}) machines_->run(node, "ip link delete eth0");
    line_.emplace(Arguments{DELAY_LINE, machines_->name(0), machines_->name(1), "10000"});
    ASSERT_TRUE(eventually([&] { return line_->output() == "ready\n"; })) << line_->output();
    Arguments arguments = more;
    arguments.insert(arguments.end(), {"--listen", ":29600"});
    for (const int node : {0, 1}) {
      machines_->run(node, concat("ip link set eth0 mtu 32000 up && ip address add ",
                                  Namespaces::address(node), "/24 dev eth0"));
      nodes_.add(arguments, machines_->inside(node));
    }
  }
  void TearDown() override { nodes_.clear(); }

  /// Sums private floats, and returns the result's bytes. `memory_` gets what the user has been
  /// charged on node 0, which includes the ranks' staging slots.
  std::string sum(Nodes& nodes) {
    const TempDir directory;
    Pause pause;
    Job job(nodes, {0, 0, 1}, [&](Self& self) {
      Tensor<float> tensor(Memory::kPrivate, kCount);
      for (int call = 0; call < 2; ++call) {
        tensor.fill([&](std::size_t i) { return std::ldexp(input_of(self.rank)(i), self.rank); });
        EXPECT_OK(huddle_allreduce(self.group, tensor.data(), tensor.data(), kCount, HUDDLE_FLOAT32,
                                   HUDDLE_SUM, nullptr, nullptr));
      }
      std::ofstream(directory / concat(self.rank))
          .write(reinterpret_cast<const char*>(tensor.data()), kCount * sizeof(float));
      pause.hold();
    });
    pause.await(3);
    memory_ = status_of(nodes[0]).at("users").at(0).at("memory").at("used");
    pause.release();
    job.finish();
    return read_file(directory / "2");
  }

  std::optional<Process> line_;
  std::uint64_t memory_ = 0;
};

TEST_F(LongLink, GetsAWiderWindowAndTheSameBits) {
  start();
  if (IsSkipped() || HasFatalFailure()) return;
  Nodes on_loopback(2);
  const std::string expected = sum(on_loopback);
  const std::uint64_t narrow = memory_;
  ASSERT_EQ(expected.size(), kCount * sizeof(float));
  EXPECT_TRUE(sum(nodes_) == expected);
  EXPECT_GT(memory_, narrow + 24 * kMiB);
}

TEST_F(LongLink, FailsNoCallForAWindowThatTheQuotaHasNoRoomFor) {
  Nodes on_loopback(2);
  const std::string expected = sum(on_loopback);
  const std::uint64_t quota = memory_ + 4 * kMiB;
  const PrivateFile config(concat("[quotas]\nmemory = ", quota));
  start({"--config", config.path()});
  if (IsSkipped() || HasFatalFailure()) return;
  EXPECT_TRUE(sum(nodes_) == expected);
  EXPECT_LE(memory_, quota);
}

TEST_F(LongLink, CarriesSendsOfBothKindsOfMemory) {
  start();
  if (IsSkipped() || HasFatalFailure()) return;
  Job(nodes_, {0, 1}, [](Self& self) {
    for (const Memory memory : kBothMemories) pass_round_the_ring(self, kCount / 2, memory, 1);
  }).finish();
}

}  // namespace
}  // namespace huddle::harness
