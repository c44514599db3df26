#pragma once

#include <sys/prctl.h>

#include <fstream>

namespace huddle::harness {

/// Whether ranks on this machine can read each other's memory, which Yama and seccomp prevent.
inline bool may_read_other_processes() {
  int scope = 0;
  std::ifstream("/proc/sys/kernel/yama/ptrace_scope") >> scope;
  return scope == 0 && prctl(PR_GET_SECCOMP) <= 0;
}

}  // namespace huddle::harness
