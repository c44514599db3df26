// Tests of large blocks that a rank reads straight from another's buffer. The first few blocks of
// each size take one copy, and later ones only if that was quicker.
#include <linux/capability.h>
#include <sys/syscall.h>

#include <csignal>

#include "tests/harness/ptrace_rules.h"
#include "tests/libclient/lane/fixture.h"

namespace huddle::harness {
namespace {

/// Many times what the lane's shared memory holds.
constexpr std::size_t kLargeCount = 2'000'003;

/// Makes the kernel answer EPERM between the processes that have called this, even for root.
void become_unreadable() {
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
  const std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> none{};
  ASSERT_EQ(syscall(SYS_capset, &header, none.data()), 0);
  ASSERT_EQ(prctl(PR_SET_DUMPABLE, 0), 0);
}

void expect_working_allgather(const Self& self, std::uint32_t salt) {
  const Words in = filled(Memory::kPrivate, kLargeCount, self.rank, salt);
  const Words out(Memory::kPrivate, 2 * kLargeCount);
  ASSERT_OK(huddle_allgather(self.group, in.data(), out.data(), kLargeCount, HUDDLE_UINT32, nullptr,
                             nullptr));
  EXPECT_TRUE(out.holds(
      [&](std::size_t i) { return input_of(i < kLargeCount ? 0 : 1, salt)(i % kLargeCount); }));
}

class LaneWithOneCopy : public testing::Test {
 protected:
  void SetUp() override {
    if (!may_read_other_processes()) GTEST_SKIP() << "Yama or seccomp forbids process_vm_readv";
  }
  Job start(const Job::Body& body) { return start_with_lane(nodes_, {0, 0}, body); }

  Nodes nodes_{1};
};

TEST_F(LaneWithOneCopy, ReceivesFromASenderThatIsStopped) {
  Milestone posted;
  Milestone frozen;
  Milestone received;
  Job job = start([&](Self& self) {
    const Words data = filled(Memory::kPrivate, kLargeCount, self.rank, 0);
    if (self.rank == 0) {
      huddle_request* request = nullptr;
      ASSERT_OK(send(self, data, 1, 0, &request));
      posted.reach();
      return finish(request);
    }
    frozen.await();
    EXPECT_OK(receive(self, data, 0, 0));
    EXPECT_TRUE(data.holds(input_of(0)));
    received.reach();
  });
  posted.await();
  job[0].freeze();
  frozen.reach();
  received.await();
  job[0].signal(SIGCONT);
}

TEST_F(LaneWithOneCopy, PassesNoBlockThroughSharedMemoryUntilARankCannotRead) {
  start([](Self& self) {
    expect_working_sum(self, 1);
    const auto shared_kib = [before = process_status(getpid(), "RssShmem")] {
      return process_status(getpid(), "RssShmem") - before;
    };
    expect_working_allgather(self, 0);
    EXPECT_LT(shared_kib(), 512);
    if (self.rank == 1) forbid_reading();
    expect_working_allgather(self, 1);
    EXPECT_GE(shared_kib(), 512);
  }).finish();
}

TEST_F(LaneWithOneCopy, FallsBackWhetherItIsRefusedFromTheStartOrLater) {
  for (const auto refuse : {forbid_reading, become_unreadable}) {
    for (const std::uint32_t first_refused : {0, 1}) {
      start([&](Self& self) {
        for (std::uint32_t salt = 0; salt < 3; ++salt) {
          if (salt == first_refused) refuse();
          expect_working_exchange(self, 1 - self.rank, kLargeCount, salt);
          expect_working_allgather(self, salt);
        }
      }).finish();
    }
  }
  expect_lane_calls(nodes_[0], 4 * 3 * 5);
}

// With the daemon frozen, only the read itself can tell the receiver that the buffer is no longer
// the send's.
TEST_F(LaneWithOneCopy, NeverDeliversWhatASenderWroteAfterItGaveUp) {
  Milestone joined;
  Milestone frozen;
  Milestone overwritten;
  Milestone ended;
  Job job = start([&](Self& self) {
    Words data = filled(Memory::kPrivate, kLargeCount, self.rank, 0);
    const huddle_call_options options = with_timeout(100);
    joined.reach();
    frozen.await();
    if (self.rank == 0) {
      EXPECT_NE(send(self, data, 1, 0, nullptr, &options), HUDDLE_OK);
      data.fill(input_of(0, 1));
      overwritten.reach();
    } else {
      overwritten.await();
      EXPECT_NE(receive(self, data, 0, 0, nullptr, nullptr, &options), HUDDLE_OK);
    }
    ended.reach();
    ended.await(2);
  });
  joined.await(2);
  nodes_[0].process().freeze();
  frozen.reach();
  ended.await(2);
  nodes_[0].process().signal(SIGCONT);
}

}  // namespace
}  // namespace huddle::harness
