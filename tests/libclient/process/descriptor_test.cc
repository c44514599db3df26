// Tests of processes that have run out of descriptors, or have closed some.
#include <fcntl.h>
#include <sys/resource.h>

#include <thread>

#include "tests/harness/tensor.h"

namespace huddle::harness {
namespace {

class Descriptors : public testing::TestWithParam<Placement> {};

INSTANTIATE_TEST_SUITE_P(, Descriptors, testing::Values(Placement{0, 0, 0}, Placement{0, 1, 1}),
                         placement_name);

/// While it lives, the process has only `free` descriptors left.
class DescriptorShortage {
 public:
  explicit DescriptorShortage(std::size_t free) {
    getrlimit(RLIMIT_NOFILE, &before_);
    const rlimit low{128, before_.rlim_max};
    setrlimit(RLIMIT_NOFILE, &low);
    while (Descriptor next{::open("/dev/null", O_RDONLY)}) taken_.push_back(std::move(next));
    taken_.resize(taken_.size() - free);
  }
  DescriptorShortage(const DescriptorShortage&) = delete;
  ~DescriptorShortage() { setrlimit(RLIMIT_NOFILE, &before_); }

 private:
  rlimit before_{};
  std::vector<Descriptor> taken_;
};

/// A new group needs a descriptor for its socket, and then one each for its control segment and its
/// doorbell.
constexpr std::size_t kEnough = 3;

/// Makes a group while `short_rank` has only `free` descriptors, and expects every rank to be told
/// so.
void expect_all_to_fail(const Self& self, int short_rank, std::size_t free,
                        const std::function<huddle_status(huddle_group**)>& make) {
  SCOPED_TRACE(concat("rank ", short_rank, " has ", free, " descriptors"));
  std::optional<DescriptorShortage> shortage;
  if (self.rank == short_rank) shortage.emplace(free);
  huddle_group* group = nullptr;
  const huddle_status status = make(&group);
  shortage.reset();
  expect_failure(status, HUDDLE_ERROR_QUOTA, short_rank, "Too many open files.*ulimit -n");
  EXPECT_THAT(huddle_last_error(), testing::Not(testing::HasSubstr("died")));
}

TEST_P(Descriptors, ASplitFailsOnEveryRankWhereverOneRunsOut) {
  run(GetParam(), [](Self& self) {
    for (const int short_rank : {0, 1}) {
      for (std::size_t free = 0; free < kEnough; ++free) {
        // Rank 2 is in another part, and fails too.
        expect_all_to_fail(self, short_rank, free, [&](huddle_group** part) {
          return huddle_split(self.group, self.rank / 2, 0, nullptr, part);
        });
      }
    }
    expect_working_sum(self);
  });
}

TEST_P(Descriptors, AJoinFailsOnEveryRankIfOneRunsOutInItsLastStep) {
  run(GetParam(), [](Self& self) {
    for (const int short_rank : {0, 1}) {
      // The file store needs two descriptors at a time, so the shortage is lifted during each of
      // its calls.
      huddle_store_callbacks callbacks = HUDDLE_STORE_CALLBACKS_INIT;
      ASSERT_OK(huddle_store_open(std::getenv("HUDDLE_STORE"), 0,
                                  reinterpret_cast<huddle_store**>(&callbacks.context)));
      static std::optional<DescriptorShortage> shortage;
      static bool is_short = false;
      static const auto between_shortages = [](const auto& call) {
        shortage.reset();
        const huddle_status status = call();
        if (is_short) shortage.emplace(1);
        return status;
      };
      callbacks.set = [](void* store, const char* key, const void* value, std::size_t size) {
        return between_shortages(
            [&] { return huddle_store_set(static_cast<huddle_store*>(store), key, value, size); });
      };
      callbacks.wait_get = [](void* store, const char* key, std::int64_t timeout_ms, void** value,
                              std::size_t* size) {
        return between_shortages([&] {
          return huddle_store_wait_get(static_cast<huddle_store*>(store), key, timeout_ms, value,
                                       size);
        });
      };
      callbacks.destroy = [](void* store) {
        huddle_store_release(static_cast<huddle_store*>(store));
      };
      is_short = self.rank == short_rank;
      huddle_join_options options = HUDDLE_JOIN_OPTIONS_INIT;
      ASSERT_OK(huddle_store_from_callbacks(&callbacks, &options.store));
      huddle_group* group = nullptr;
      const huddle_status status = huddle_join(&options, &group);
      shortage.reset();
      expect_failure(status, HUDDLE_ERROR_QUOTA, short_rank, "Too many open files.*ulimit -n");
      huddle_store_release(options.store);
      expect_working_sum(self);
    }
  });
}

TEST_P(Descriptors, AShrinkFailsOnEveryRankWhereverOneRunsOut) {
  for (std::size_t free = 0; free < kEnough; ++free) {
    run(GetParam(), [free](Self& self) {
      expect_all_to_fail(self, 1, free, [&](huddle_group** survivors) {
        return huddle_shrink(self.group, survivors);
      });
    });
  }
}

TEST_P(Descriptors, ARankThatClosesThemAllAndLivesIsNotSaidToHaveDied) {
  Milestone told;
  run(GetParam(), [&](Self& self) {
    if (self.rank == 0) {
      closefrom(STDERR_FILENO + 1);
      self.group = nullptr;
      return told.await(2);
    }
    expect_failure(huddle_barrier(self.group, nullptr, nullptr), HUDDLE_ERROR_RANK_LOST, 0,
                   "rank 0 \\(pid .*\\) closed its connection to the daemon$");
    told.reach();
  });
}

TEST_P(Descriptors, NoneTakesTheNumberOfAClosedStreamThoughAThreadKeepsPrinting) {
  const auto body = [](Self& self) {
    const std::array saved{dup(STDIN_FILENO), dup(STDOUT_FILENO), dup(STDERR_FILENO)};
    for (int fd = 0; fd <= STDERR_FILENO; ++fd) close(fd);
    std::atomic<int> delivered = 0;
    std::jthread printer([&](const std::stop_token& stop) {
      for (int fd = 0; !stop.stop_requested(); fd = (fd + 1) % 3) {
        delivered += ::write(fd, "epoch 1\n", 8) >= 0 ? 1 : 0;
      }
    });
    huddle_status status = huddle_join(nullptr, &self.group);
    for (int round = 0; round < 50 && status == HUDDLE_OK; ++round) {
      // Each round's tensor makes a new segment, and so a new descriptor.
      const Words tensor(Memory::kShared, 1000);
      status = sum_in_place(self.group, tensor);
    }
    const Words tensor(Memory::kShared, 1000);
    printer = {};
    int open = 0;
    for (int fd = 0; fd <= STDERR_FILENO; ++fd) open += fcntl(fd, F_GETFD) != -1 ? 1 : 0;
    for (int fd = 0; fd <= STDERR_FILENO; ++fd) dup2(saved[static_cast<std::size_t>(fd)], fd);
    EXPECT_OK(status);
    EXPECT_EQ(delivered, 0);
    EXPECT_EQ(open, 0);
    EXPECT_TRUE(tensor.holds([](std::size_t) { return 0; }));
  };
  run(GetParam(), body, Job::Start::kUnjoined);
}

TEST(ClosedStreams, ADaemonThatStartsWithoutThemKeepsItsOwnDescriptorsOffTheirNumbers) {
  const TempDir folder;
  Process daemon({"sh", "-c",
                  "exec \"$0\" --socket \"$1\" --listen 127.0.0.1:0 --metrics off <&- >&- 2>&-",
                  huddled_path(), folder / "socket"});
  ASSERT_TRUE(eventually([&] { return access((folder / "socket").c_str(), F_OK) == 0; }));
  for (int fd = 0; fd <= STDERR_FILENO; ++fd) {
    std::array<char, 64> target{};
    EXPECT_GT(readlink(concat("/proc/", daemon.pid(), "/fd/", fd).c_str(), target.data(), 63), 0);
    EXPECT_STREQ(target.data(), "/");
  }
}

}  // namespace
}  // namespace huddle::harness
