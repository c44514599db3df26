#include <random>

#include "tests/api/tensor.h"

namespace huddle::harness {
namespace {

bool maps_a_heap(pid_t pid) {
  return read_file(shm::concat("/proc/", pid, "/maps")).find("huddle-heap") != std::string::npos;
}

TEST(Memory, ThousandsOfAllocationsAreDistinctAndNeedFewDescriptors) {
  const std::size_t descriptors = open_descriptors(getpid());
  std::minstd_rand random(1);
  std::map<std::uint32_t, Words> live;
  for (std::uint32_t i = 0; i < 20'000; ++i) {
    Words tensor(Memory::kShared, random() % (i % 10 == 0 ? 50'000 : 300), i);
    ASSERT_EQ(reinterpret_cast<std::uintptr_t>(tensor.data()) % 64, 0U);
    live.emplace(i, std::move(tensor));
    live.erase(static_cast<std::uint32_t>(random() % (i + 1)));
  }
  EXPECT_LT(open_descriptors(getpid()), descriptors + 30);
  for (const auto& entry : live) {
    ASSERT_TRUE(entry.second.holds([&](std::size_t) { return entry.first; }));
  }
  live.clear();
  EXPECT_EQ(open_descriptors(getpid()), descriptors);
}

TEST(Memory, MisuseIsAnError) {
  void* memory = &memory;
  expect_failure(huddle_alloc(SIZE_MAX, &memory), HUDDLE_ERROR_QUOTA, -1, "this machine has only");
  EXPECT_EQ(memory, nullptr);
  expect_failure(huddle_free(static_cast<void*>(&memory)), HUDDLE_ERROR_ARGUMENT, -1,
                 "not from huddle_alloc");
  ASSERT_OK(huddle_alloc(0, &memory));
  EXPECT_OK(huddle_free(memory));
  expect_failure(huddle_free(memory), HUDDLE_ERROR_ARGUMENT, -1, "already free");
}

TEST(Memory, FreeingDuringACallTakesEffectWhenItEnds) {
  Nodes nodes(1);
  Milestone freed;
  Job(nodes, {0, 0}, [&](Self& self) {
    if (self.rank == 1) {
      freed.await();
      expect_working_sum(self, 1 << 20);
      return;
    }
    {
      Words tensor(Memory::kShared, 1 << 20);
      tensor.fill(input_of(self.rank));
      huddle_request* request = nullptr;
      ASSERT_OK(sum_in_place(self.group, tensor, nullptr, &request));
      huddle_request_free(request);
    }
    EXPECT_TRUE(maps_a_heap(getpid()));
    freed.reach();
    EXPECT_TRUE(eventually([&] { return !maps_a_heap(getpid()) && !maps_a_heap(nodes[0].pid()); }));
  }).finish();
}

TEST(Memory, OutlivesTheDaemonAndServesTheNextOne) {
  Nodes nodes(2);
  Milestone used;
  Milestone killed;
  Job job(nodes, {0, 0}, [&](Self& self) {
    const Words tensor(Memory::kShared, 1000, 1);
    ASSERT_OK(sum_in_place(self.group, tensor));
    used.reach();
    killed.await();
    EXPECT_EQ(sum_in_place(self.group, tensor), HUDDLE_ERROR_DAEMON_LOST);
    EXPECT_OK(huddle_leave(self.group));

    setenv("HUDDLE_SOCKET", nodes[1].socket().c_str(), 1);
    ASSERT_OK(huddle_join(nullptr, &self.group));
    ASSERT_OK(sum_in_place(self.group, tensor));
    EXPECT_TRUE(tensor.holds([](std::size_t) { return 4; }));
  });
  used.await(2);
  nodes[0].end_with(SIGKILL);
  killed.reach();
}

TEST(Memory, AForkedChildCannotHarmItsParent) {
  run({0, 0}, [](Self& self) {
    Words tensor(Memory::kShared, 1 << 20);
    tensor.fill(input_of(self.rank));
    Process child([&] {
      EXPECT_TRUE(tensor.holds(input_of(self.rank)));
      tensor.fill([](std::size_t) { return 0; });
      expect_failure(sum_in_place(self.group, tensor), HUDDLE_ERROR_ARGUMENT, -1, "forked from");
      EXPECT_EQ(huddle_abort(self.group), HUDDLE_ERROR_ARGUMENT);
      EXPECT_EQ(huddle_leave(self.group), HUDDLE_ERROR_ARGUMENT);

      // It may have a group of its own, where the inherited memory is ordinary.
      const Self own = join_named(self, "children");
      tensor.fill(input_of(self.rank, 5));
      EXPECT_OK(sum_in_place(own.group, tensor));
      EXPECT_TRUE(tensor.holds(sum_of(self.size, 5)));
      EXPECT_OK(huddle_free(tensor.data()));
      expect_working_sum(own, 1000, Memory::kShared);
    });
    EXPECT_EQ(child.wait(), 0);
    ASSERT_OK(sum_in_place(self.group, tensor));
    EXPECT_TRUE(tensor.holds(sum_of(self.size)));
  });
}

}  // namespace
}  // namespace huddle::harness
