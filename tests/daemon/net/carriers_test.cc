// What must hold whichever threads and transport move the frames.
#include <cmath>
#include <thread>

#include "tests/daemon/net/fixture.h"

namespace huddle::harness {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t kLarge = 3 << 20;

class Carried : public testing::TestWithParam<Carrier> {};

TEST_P(Carried, CallsOfAllSizesAreRightInTwoJobsAtOnce) {
  Nodes nodes(3, arguments_for(GetParam()));
  Milestone stop;
  std::array<Milestone, 2> rounds;
  const Job one(nodes, {0, 1, 2, 0}, works_until(stop, rounds[0]));
  const Job other(nodes, {1, 0}, works_until(stop, rounds[1]));
  if (GetParam() == Carrier::kFabric) {
    rounds[0].await();
    EXPECT_EQ(paths_of(nodes[0]).at(0).at("transport"), "fabric");
  } else {
    EXPECT_TRUE(eventually([&] {
      return rounds[0].count() != 0 && io_threads_of(nodes[0]) == 3 &&
             paths_of(nodes[0]).at(0).at("connections") > 1;
    }));
  }
  for (const Milestone& it : rounds) it.await(it.count() + 10);
  stop.reach();
}

TEST_P(Carried, SumsHaveTheBitsThatOneThreadAndOneConnectionGive) {
  const TempDir directory;
  const auto sum_into = [&](const char* file, Carrier carrier) {
    Nodes nodes(3, arguments_for(carrier));
    Job(nodes, {0, 1, 2, 0}, [&](Self& self) {
      std::ofstream results(directory / concat(file, self.rank));
      for (int call = 0; call < 3; ++call) {
        Tensor<float> tensor(alternating(call), kLarge);
        tensor.fill([&](std::size_t i) { return std::ldexp(input_of(self.rank)(i), self.rank); });
        ASSERT_OK(huddle_allreduce(self.group, tensor.data(), tensor.data(), kLarge, HUDDLE_FLOAT32,
                                   HUDDLE_SUM, nullptr, nullptr));
        results.write(reinterpret_cast<const char*>(tensor.data()), kLarge * sizeof(float));
      }
    }).finish();
  };
  sum_into("plain", Carrier::kTcp);
  sum_into("other", GetParam());
  const std::string expected = read_file(directory / "plain0");
  ASSERT_EQ(expected.size(), 3 * kLarge * sizeof(float));
  for (int rank = 0; rank < 4; ++rank) {
    EXPECT_TRUE(read_file(directory / concat("other", rank)) == expected) << "on rank " << rank;
  }
}

// The sender's daemon is stopped in the middle of a stream, and sends the rest once the call has
// failed at the receiver. Another job shows when that has arrived, and that the link has survived.
TEST_P(Carried, NothingWritesTheBufferOfACallThatHasFailed) {
  Nodes nodes(2, arguments_for(GetParam()));
  Milestone under_way;
  Milestone refilled;
  Milestone drained;
  Job bystander(nodes, {0, 1}, [&](Self& self) {
    under_way.reach();
    refilled.await();
    expect_working_sum(self, kLarge);
    drained.reach();
  });
  under_way.await(2);
  const Job job(nodes, {0, 1}, [&](Self& self) {
    Words tensor(Memory::kShared, kLarge, 1);
    huddle_call_options options = with_timeout(self.rank == 1 ? 3000 : 60'000);
    for (int call = 0;
         huddle_broadcast(self.group, tensor.data(), tensor.data(), kLarge, HUDDLE_UINT32, 0,
                          call < 2 ? nullptr : &options, nullptr) == HUDDLE_OK;) {
      if (++call == 2) under_way.reach();
    }
    if (self.rank == 0) return;
    const auto marker = [](std::size_t) { return 7; };
    tensor.fill(marker);
    refilled.reach();
    drained.await(2);
    EXPECT_TRUE(tensor.holds(marker));
  });
  under_way.await(4);
  nodes[0].process().freeze();
  refilled.await();
  nodes[0].process().signal(SIGCONT);
}

TEST_P(Carried, DeathsInTheMiddleOfTransfersHarmNoOtherJob) {
  Nodes nodes(2, arguments_for(GetParam()));
  Milestone stop;
  Milestone rounds;
  const Job bystander(nodes, {0, 1}, works_until(stop, rounds));
  for (int death = 0; death < 6; ++death) {
    Milestone under_way;
    Job job(nodes, {0, 1, 1}, [&](Self& self) {
      const huddle_status status = sum_until_it_fails(self, under_way, alternating(death), kLarge);
      expect_failure(status, HUDDLE_ERROR_RANK_LOST, death % 3, "died");
    });
    under_way.await(3);
    std::this_thread::sleep_for(3ms * death);
    job.kill(death % 3);
  }
  rounds.await(rounds.count() + 2);
  stop.reach();
}

TEST_P(Carried, MemoryThatIsFreedAndAllocatedAgainCarriesItsNewContents) {
  Nodes nodes(2, arguments_for(GetParam()));
  Job(nodes, {0, 1}, [](Self& self) {
    for (std::uint32_t salt = 0; salt < 4; ++salt) {
      expect_working_sum(self, kLarge >> salt % 2, Memory::kShared, salt);
    }
  }).finish();
}

INSTANTIATE_TEST_SUITE_P(, Carried,
                         testing::Values(Carrier::kThreads, Carrier::kThreadsWithTls,
                                         Carrier::kFabric),
                         carrier_name);

TEST(IoThreads, StartOnlyForLargeCallsAndEndWhenTheyDo) {
  Nodes nodes(2, arguments_for(Carrier::kThreads));
  Job(nodes, {0, 1}, [&](Self& self) {
    const Daemon& daemon = nodes[self.rank];
    for (std::uint32_t salt = 0; salt < 200; ++salt) expect_working_sum(self, 16'384);
    EXPECT_EQ(io_threads_of(daemon), 0);
    EXPECT_EQ(paths_of(daemon).at(0).at("connections"), 1);
    // A large call starts to send before the other rank, which may still be looking, has made it.
    ASSERT_OK(huddle_barrier(self.group, nullptr, nullptr));
    std::uint32_t have_started = 0;
    for (int attempt = 0; attempt < 100 && have_started == 0; ++attempt) {
      expect_working_sum(self, kLarge);
      have_started = io_threads_of(daemon) == 3 ? 1 : 0;
      ASSERT_OK(huddle_allreduce(self.group, &have_started, &have_started, 1, HUDDLE_UINT32,
                                 HUDDLE_MIN, nullptr, nullptr));
    }
    EXPECT_EQ(have_started, 1);
    EXPECT_TRUE(eventually([&] { return io_threads_of(daemon) == 0; }));
    // The connections outlast the threads.
    expect_working_sum(self, kLarge);
  }).finish();
}

class Idle : public testing::TestWithParam<Carrier> {};

TEST_P(Idle, DaemonSleepsThoughItsLinkIsOpen) {
  Nodes nodes(2, arguments_for(GetParam()));
  Pause pause;
  const Job job(nodes, {0, 1}, [&](Self& self) {
    for (int call = 0; call < 3; ++call) expect_working_sum(self, kLarge);
    pause.hold();
  });
  pause.await(2);
  EXPECT_TRUE(eventually([&] {
    const pid_t pid = nodes[0].pid();
    const Duration before = cpu_time(pid);
    const long wakings = process_status(pid, "voluntary_ctxt_switches");
    std::this_thread::sleep_for(1s);
    return cpu_time(pid) - before < 20ms &&
           process_status(pid, "voluntary_ctxt_switches") - wakings < 40;
  }));
  pause.release();
}

INSTANTIATE_TEST_SUITE_P(, Idle, testing::Values(Carrier::kThreads, Carrier::kFabric),
                         carrier_name);

}  // namespace
}  // namespace huddle::harness
