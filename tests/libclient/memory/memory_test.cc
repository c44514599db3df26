#include <sys/resource.h>

#include <csignal>
#include <cstring>
#include <random>

#include "tests/harness/tensor.h"

namespace huddle::harness {
namespace {

bool maps_a_heap(pid_t pid) {
  return read_file(concat("/proc/", pid, "/maps")).find("huddle-heap") != std::string::npos;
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

TEST(Memory, HolesMergeWithTheirNeighboursAndAreFilledAgain) {
  constexpr std::size_t kBytes = 64;
  std::vector<void*> blocks(60'001);
  for (void*& block : blocks) ASSERT_OK(huddle_alloc(kBytes, &block));
  // The middle block of three goes last, and so has a hole on either side.
  for (const std::size_t first : {1, 3, 2}) {
    for (std::size_t i = first; i < blocks.size(); i += 4) ASSERT_OK(huddle_free(blocks[i]));
  }
  std::set<void*> holes;
  for (std::size_t i = 1; i < blocks.size(); i += 4) holes.insert(blocks[i]);
  for (std::size_t i = 1; i < blocks.size(); i += 4) {
    ASSERT_OK(huddle_alloc(3 * kBytes, &blocks[i]));
    ASSERT_EQ(holes.erase(blocks[i]), 1U);
  }
  for (std::size_t i = 0; i < blocks.size(); ++i) {
    if (i % 4 > 1) continue;
    ASSERT_OK(huddle_free(blocks[i]));
  }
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

constexpr std::size_t kWordsPerMiB = (1 << 20) / sizeof(std::uint32_t);

/// Whether reading the word kills a forked child with SIGSEGV. The child restores the default
/// handler, because a sanitizer would catch the signal.
bool faults(const std::uint32_t& word) {
  Process reader([&] {
    const rlimit no_core{};
    setrlimit(RLIMIT_CORE, &no_core);
    std::signal(SIGSEGV, SIG_DFL);
    [[maybe_unused]] const std::uint32_t value = static_cast<const volatile std::uint32_t&>(word);
  });
  return reader.wait() == 128 + SIGSEGV;
}

/// Runs `body` in a process of its own, whose forks copy at most `limit` MiB of the heap.
void with_fork_limit(const char* limit, const std::function<void()>& body) {
  EXPECT_EQ(Process(body, {{"HUDDLE_FORK_LIMIT", limit}}).wait(), 0);
}

TEST(Fork, AChildKeepsWhatItSawWhileItsParentWritesAndFrees) {
  std::minstd_rand random(1);
  std::map<int, Words> live;
  for (int i = 0; i < 2000; ++i) {
    const std::size_t count = random() % (i % 10 == 0 ? 50'000 : 300);
    live.try_emplace(i, Memory::kShared, count).first->second.fill(input_of(i));
    live.erase(static_cast<int>(random() % (i + 1)));
  }
  Milestone changed;
  Process child([&] {
    changed.await();
    for (const auto& [i, tensor] : live) ASSERT_TRUE(tensor.holds(input_of(i)));
  });
  std::erase_if(live, [](const auto& entry) { return entry.first % 2 == 0; });
  for (auto& [i, tensor] : live) tensor.fill(input_of(i, 1));
  changed.reach();
  EXPECT_EQ(child.wait(), 0);
}

TEST(Fork, AGrandchildKeepsWhatItSawOfItsParentsAndGrandparentsMemory) {
  Words parent_buffer(Memory::kShared, 100'000, 1);
  Milestone changed;
  Process child([&] {
    parent_buffer[0] = 2;
    Words younger(Memory::kShared, 100'000, 3);
    Process grandchild([&] {
      changed.await(2);
      EXPECT_TRUE(parent_buffer.holds([](std::size_t i) { return i == 0 ? 2 : 1; }));
      EXPECT_TRUE(younger.holds([](std::size_t) { return 3; }));
    });
    younger.fill(input_of(0));
    EXPECT_OK(huddle_free(parent_buffer.data()));
    changed.reach();
    EXPECT_EQ(grandchild.wait(), 0);
  });
  parent_buffer.fill(input_of(0));
  changed.reach();
  EXPECT_EQ(child.wait(), 0);
}

TEST(Fork, TheSmallestAllocationsAreCopiedUpToTheLimitAndTheRestFault) {
  with_fork_limit("2", [] {
    // The large one lies between the others, in one segment.
    const Words before(Memory::kShared, kWordsPerMiB / 2, 1);
    const Words large(Memory::kShared, kWordsPerMiB + 1, 2);
    const Words after(Memory::kShared, kWordsPerMiB / 2, 3);
    const Words tiny(Memory::kShared, 1, 4);
    Process child([&] {
      EXPECT_TRUE(before.holds([](std::size_t) { return 1; }));
      EXPECT_TRUE(after.holds([](std::size_t) { return 3; }));
      EXPECT_EQ(tiny[0], 4U);
      EXPECT_TRUE(faults(large[0]));
      EXPECT_TRUE(faults(large[kWordsPerMiB]));
      EXPECT_OK(huddle_free(large.data()));
      EXPECT_EQ(after[0], 3U);
      EXPECT_TRUE(Words(Memory::kShared, kWordsPerMiB, 5).holds([](std::size_t) { return 5; }));
    });
    EXPECT_EQ(child.wait(), 0);
    EXPECT_TRUE(large.holds([](std::size_t) { return 2; }));
  });
}

TEST(Fork, TheDefaultLimitIs256MiBAndTheParentKeepsNoCopy) {
  with_fork_limit("", [] {
    void* memory = nullptr;
    ASSERT_OK(huddle_alloc(257 << 20, &memory));
    auto* const words = static_cast<std::uint32_t*>(std::memset(memory, 7, 256 << 20));
    const long before = process_status(getpid(), "RssAnon");
    EXPECT_FALSE(faults(words[0]));
    EXPECT_LT(process_status(getpid(), "RssAnon"), before + (16 << 10));
    words[256 * kWordsPerMiB] = 7;
    EXPECT_TRUE(faults(words[0]));
  });
}

TEST(Fork, UntouchedPagesAreNotCountedAndStayZeroInTheChild) {
  // The limit is large enough even on a machine where each touched page is a huge page.
  with_fork_limit("16", [] {
    void* memory = nullptr;
    ASSERT_OK(huddle_alloc(512 << 20, &memory));
    auto* const words = static_cast<std::uint32_t*>(memory);
    words[100 * kWordsPerMiB] = words[300 * kWordsPerMiB] = 1;
    const long shared = process_status(getpid(), "RssShmem");
    const long own = process_status(getpid(), "RssAnon");
    Milestone changed;
    Process child([&] {
      EXPECT_LT(process_status(getpid(), "RssAnon"), own + (16 << 10));
      changed.await();
      for (std::size_t i = 0; i < 512; ++i) {
        ASSERT_EQ(words[i * kWordsPerMiB], i == 100 || i == 300 ? 1U : 0U) << i;
      }
    });
    EXPECT_LT(process_status(getpid(), "RssShmem"), shared + (16 << 10));
    words[0] = words[100 * kWordsPerMiB] = 2;
    changed.reach();
    EXPECT_EQ(child.wait(), 0);
  });
}

TEST(Fork, WhatThereIsNoRoomToCopyFaults) {
  if (kSanitized) GTEST_SKIP() << "a sanitizer cannot live within a limit on its address space";
  with_fork_limit("", [] {
    const Words tiny(Memory::kShared, 1, 1);
    const Words large(Memory::kShared, 64 * kWordsPerMiB, 2);
    const auto bytes = static_cast<rlim_t>(process_status(getpid(), "VmSize") + (32 << 10)) << 10;
    const rlimit limit{bytes, bytes};
    ASSERT_EQ(setrlimit(RLIMIT_AS, &limit), 0);
    EXPECT_TRUE(faults(large[0]));
    EXPECT_EQ(Process([&] { EXPECT_EQ(tiny[0], 1U); }).wait(), 0);
  });
}

TEST(Fork, ABadLimitIsAnErrorOfHuddleAlloc) {
  for (const char* limit : {"1G", "-1", "0.5", "99999999999999999999"}) {
    with_fork_limit(limit, [&] {
      void* memory = &memory;
      expect_failure(huddle_alloc(1, &memory), HUDDLE_ERROR_ARGUMENT, -1,
                     concat("HUDDLE_FORK_LIMIT is \"", limit, "\", but must be .* MiB"));
      EXPECT_EQ(memory, nullptr);
    });
  }
}

using ForkedRanks = testing::TestWithParam<Placement>;
INSTANTIATE_TEST_SUITE_P(On, ForkedRanks, testing::Values(Placement{0, 0}, Placement{0, 1}),
                         placement_name);

TEST_P(ForkedRanks, KeepTheLastResultWhileTheDaemonWritesTheNext) {
  Milestone summed;
  run(GetParam(), [&](Self& self) {
    // Only the daemon ever touches the output.
    void* out = nullptr;
    ASSERT_OK(huddle_alloc(1 << 20, &out));
    Words in(Memory::kShared, kWordsPerMiB);
    const auto sum = [&](std::uint32_t salt) {
      in.fill(input_of(self.rank, salt));
      EXPECT_OK(huddle_allreduce(self.group, in.data(), out, in.size(), HUDDLE_UINT32, HUDDLE_SUM,
                                 nullptr, nullptr));
    };
    sum(1);
    Process child([&] {
      summed.await(self.size);
      EXPECT_TRUE(in.holds(input_of(self.rank, 1)));
      std::memcpy(in.data(), out, 1 << 20);
      EXPECT_TRUE(in.holds(sum_of(self.size, 1)));
    });
    sum(2);
    summed.reach();
    EXPECT_EQ(child.wait(), 0);
    EXPECT_OK(huddle_free(out));
  });
}

TEST_P(ForkedRanks, AreToldWhenTheyPassMemoryThatWasNotCopied) {
  run(GetParam(), [](Self& self) {
    setenv("HUDDLE_FORK_LIMIT", "1", 1);
    Words small(Memory::kShared, 1000);
    small.fill(input_of(self.rank));
    const Words large(Memory::kShared, 2 * kWordsPerMiB);
    Process child([&] {
      const Self own = join_named(self, "children");
      // The second time, the call is a repeat of one that worked.
      for (int time = 0; time < 2; ++time) {
        std::uint32_t* const data = self.rank == 1 ? large.data() : small.data();
        expect_failure(huddle_allreduce(own.group, data, data, small.size(), HUDDLE_UINT32,
                                        HUDDLE_SUM, nullptr, nullptr),
                       HUDDLE_ERROR_ARGUMENT, 1,
                       "rank 1 passed an input in huddle_alloc memory that was not copied when "
                       ".*HUDDLE_FORK_LIMIT");
        EXPECT_OK(sum_in_place(own.group, small));
        EXPECT_TRUE(small.holds(sum_of(self.size)));
        small.fill(input_of(self.rank));
      }
      EXPECT_OK(huddle_leave(own.group));
    });
    EXPECT_EQ(child.wait(), 0);
  });
}

}  // namespace
}  // namespace huddle::harness
