#pragma once

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "tests/harness/sends.h"

namespace huddle::harness {

inline constexpr const char* kLaneCalls = "huddle_lane_operations_total";
inline constexpr Job::Start kUnjoined = Job::Start::kUnjoined;

inline Self join_with_lane(const Self& self, const char* setting, const char* name = "lane") {
  setenv("HUDDLE_LANE", setting, 1);
  return join_named(self, name);
}

/// Starts a job whose ranks have the lane on, except `rank_without_lane`, whatever HUDDLE_LANE the
/// tests were started with.
inline Job start_with_lane(Nodes& nodes, const Placement& placement, const Job::Body& body,
                           int rank_without_lane = -1) {
  return {nodes, placement,
          [&](Self& self) {
            self = join_with_lane(self, self.rank == rank_without_lane ? "off" : "on");
            body(self);
          },
          kUnjoined};
}

/// Installs a seccomp filter that kills the process if it calls process_vm_readv.
inline void forbid_reading() {
  std::array<sock_filter, 4> rules{{BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
                                    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_readv, 0, 1),
                                    BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
                                    BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)}};
  const sock_fprog program{rules.size(), rules.data()};
  ASSERT_EQ(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
  ASSERT_EQ(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program), 0);
}

inline void expect_lane_calls(Daemon& daemon, double calls) {
  EXPECT_TRUE(eventually([&] { return daemon.metric(kLaneCalls) == calls; }))
      << daemon.metric(kLaneCalls) << " calls took the lane, not " << calls;
}

}  // namespace huddle::harness
