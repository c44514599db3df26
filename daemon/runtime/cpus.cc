#include "daemon/runtime/cpus.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <filesystem>
#include <fstream>
#include <string>

namespace huddle::daemon {
namespace {

/// The cgroup's quota in whole CPUs. It rounds down, because one thread too many would get the
/// whole process throttled, including the event loop.
long quota_of(const std::filesystem::path& cgroup) {
  long runtime = 0;
  long period = 0;
  // No limit is written "max" in version 2, and -1 in version 1.
  if (!(std::ifstream(cgroup / "cpu.max") >> runtime >> period)) {
    std::ifstream(cgroup / "cpu.cfs_quota_us") >> runtime;
    std::ifstream(cgroup / "cpu.cfs_period_us") >> period;
  }
  return runtime > 0 && period > 0 ? runtime / period : INT_MAX;
}

}  // namespace

unsigned usable_cpus() {
  cpu_set_t allowed;
  long cpus = sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : INT_MAX;
  std::ifstream memberships("/proc/self/cgroup");
  for (std::string id, controllers, path; std::getline(memberships, id, ':') &&
                                          std::getline(memberships, controllers, ':') &&
                                          std::getline(memberships, path);) {
    if (!controllers.empty() && ("," + controllers + ",").find(",cpu,") == std::string::npos) {
      continue;
    }
    std::filesystem::path cgroup = std::filesystem::path("/sys/fs/cgroup") / controllers;
    cpus = std::min(cpus, quota_of(cgroup));
    for (const auto& child : std::filesystem::path(path).relative_path()) {
      cpus = std::min(cpus, quota_of(cgroup /= child));
    }
  }
  return static_cast<unsigned>(std::max(cpus, 1L));
}

bool has_idle_cpu() {
  double average = 0;
  long runnable = 0;
  std::ifstream("/proc/loadavg") >> average >> average >> average >> runnable;
  return runnable < sysconf(_SC_NPROCESSORS_ONLN);
}

}  // namespace huddle::daemon
