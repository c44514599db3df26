// Runs several jobs at once on two daemons, and kills ranks at random. HUDDLE_SOAK_SECONDS sets for
// how long.
#include <numeric>
#include <random>
#include <thread>

#include "tests/harness/faults.h"

namespace huddle::harness {
namespace {

using namespace std::chrono_literals;
using Random = std::mt19937;

/// Makes one call and checks its result. Its kind and size are random, but the same on all ranks.
huddle_status make_a_call(const Self& self, std::uint32_t round) {
  Random random(round);
  const std::size_t count = random() % (random() % 4 == 0 ? 400'000 : 2000);
  const auto size = static_cast<std::size_t>(self.size);
  Words own(alternating(self.rank + static_cast<int>(round)), count);
  own.fill(input_of(self.rank, round));
  const Words all(alternating(static_cast<int>(random() % 2)), count * size);

  huddle_status status = HUDDLE_OK;
  switch (random() % 3) {
    case 0:
      status = sum_in_place(self.group, own);
      EXPECT_TRUE(status != HUDDLE_OK || own.holds(sum_of(self.size, round)));
      return status;
    case 1:
      status = huddle_allgather(self.group, own.data(), all.data(), count, HUDDLE_UINT32, nullptr,
                                nullptr);
      EXPECT_TRUE(status != HUDDLE_OK || all.holds([&](std::size_t i) {
        return input_of(static_cast<int>(i / count), round)(i % count);
      }));
      return status;
    default:
      break;
  }
  const int previous = (self.rank + self.size - 1) % self.size;
  huddle_request* sent = nullptr;
  huddle_send(self.group, own.data(), count, HUDDLE_UINT32, (self.rank + 1) % self.size, 0, nullptr,
              &sent);
  status = huddle_recv(self.group, all.data(), count, HUDDLE_UINT32, previous, 0, nullptr, nullptr,
                       nullptr);
  EXPECT_TRUE(status != HUDDLE_OK || all.holds([&](std::size_t i) {
    return i < count ? input_of(previous, round)(i) : 0;
  }));
  if (status != HUDDLE_OK) huddle_abort(self.group);
  const huddle_status of_send = huddle_wait(sent, -1);
  huddle_request_free(sent);
  return status != HUDDLE_OK ? status : of_send;
}

/// Makes calls until the rank is killed, and shrinks the group after each failure.
void work_for_ever(Self& self, Milestone& joined, Milestone& calls, Milestone& faults) {
  joined.reach();
  while (!testing::Test::HasFailure()) {
    std::uint32_t round = static_cast<std::uint32_t>(self.size) * 1000;
    for (; make_a_call(self, round) == HUDDLE_OK && !testing::Test::HasFailure(); ++round)
      calls.reach();
    EXPECT_THAT(huddle_last_error(), testing::ContainsRegex("rank . .* died"));
    huddle_group* smaller = nullptr;
    EXPECT_OK(huddle_shrink(self.group, &smaller));
    huddle_leave(self.group);
    self = {huddle_rank(smaller), huddle_size(smaller), smaller};
  }
  // An expectation has failed. Report that through `faults`, because the exit code would be lost if
  // the rank were killed now.
  std::fflush(nullptr);
  faults.reach();
}

struct Usage {
  explicit Usage(const Daemon& daemon)
      : descriptors(open_descriptors(daemon.pid())),
        own_kib(process_status(daemon.pid(), "RssAnon")),
        shared_kib(process_status(daemon.pid(), "RssShmem")) {}

  std::size_t descriptors;
  long own_kib;
  long shared_kib;
};

TEST(Soak, RandomKillsGiveNoWrongResultHarmNoOtherJobAndLeaveNothing) {
  const char* setting = std::getenv("HUDDLE_SOAK_SECONDS");
  const auto length = std::chrono::seconds(setting != nullptr ? std::stoi(setting) : 15);
  Nodes nodes(2);
  Job(nodes, {0, 1}, [](Self& self) { expect_working_sum(self); }).finish();
  const auto is_idle = [&] {
    return nodes[0].metric("huddle_groups") + nodes[1].metric("huddle_groups") == 0;
  };
  ASSERT_TRUE(eventually(is_idle));
  const std::array before{Usage(nodes[0]), Usage(nodes[1])};

  const Time end = Clock::now() + length;
  Milestone calls;
  Milestone kills;
  Milestone faults;
  const auto kill_jobs = [&](const Placement& placement) {
    Random random(static_cast<std::uint32_t>(placement.size()));
    while (Clock::now() < end && faults.count() == 0) {
      Milestone joined;
      Job job(nodes, placement, [&](Self& self) { work_for_ever(self, joined, calls, faults); });
      joined.await(static_cast<int>(placement.size()));
      std::vector<int> order(placement.size());
      std::iota(order.begin(), order.end(), 0);
      std::shuffle(order.begin(), order.end(), random);
      for (const int rank : order) {
        std::this_thread::sleep_for(1us * (random() % (random() % 2 == 0 ? 2000 : 100'000)));
        job.kill(rank);
        kills.reach();
      }
    }
  };
  Process across([&] { kill_jobs({0, 1, 0, 1}); });
  Process within([&] { kill_jobs({0, 0, 0}); });
  Job bystander(nodes, {0, 1}, [&](Self& self) {
    for (std::uint32_t round = 0, is_last = 0; is_last == 0; ++round) {
      ASSERT_OK(make_a_call(self, round));
      is_last = Clock::now() < end ? 0 : 1;
      ASSERT_OK(huddle_allreduce(self.group, &is_last, &is_last, 1, HUDDLE_UINT32, HUDDLE_MAX,
                                 nullptr, nullptr));
    }
  });
  for (Process* killer : {&across, &within}) EXPECT_EQ(killer->wait(length + kWaitTimeout), 0);
  bystander.finish();
  EXPECT_EQ(faults.count(), 0);
  EXPECT_GT(calls.count(), kills.count());

  EXPECT_TRUE(eventually(is_idle));
  for (const int node : {0, 1}) {
    const Usage& baseline = before[static_cast<std::size_t>(node)];
    EXPECT_TRUE(eventually([&] {
      const Usage now(nodes[node]);
      // A sanitizer holds on to freed memory.
      return now.descriptors <= baseline.descriptors && now.shared_kib == 0 &&
             (kSanitized || now.own_kib < baseline.own_kib + 2048);
    }));
    const Usage after(nodes[node]);
    std::printf("node %d: %zu to %zu descriptors, %ld to %ld KiB of its own, %ld KiB shared\n",
                node, baseline.descriptors, after.descriptors, baseline.own_kib, after.own_kib,
                after.shared_kib);
  }
  std::printf("%d kills, and %d checked calls beside the bystander's\n", kills.count(),
              calls.count());
}

}  // namespace
}  // namespace huddle::harness
