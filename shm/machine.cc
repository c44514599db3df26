#include "shm/machine.h"

#include <sys/stat.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include <fstream>

#include "shm/text.h"

namespace huddle::shm {

std::string host_name() {
  std::array<char, 256> host{};
  gethostname(host.data(), host.size() - 1);
  return host.data();
}

std::uint64_t total_memory() {
  struct sysinfo machine {};
  if (sysinfo(&machine) != 0) return INT64_MAX;
  return (machine.totalram + machine.totalswap) * machine.mem_unit;
}

std::chrono::nanoseconds clock_offset() {
  std::ifstream offsets("/proc/self/timens_offsets");
  std::string clock;
  std::int64_t seconds = 0;
  std::int64_t nanoseconds = 0;
  if (!(offsets >> clock >> seconds >> nanoseconds) || clock != "monotonic") return {};
  return std::chrono::seconds(seconds) + std::chrono::nanoseconds(nanoseconds);
}

std::string network_identity() {
  std::string boot;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
  if (boot.empty()) boot = host_name();
  struct stat name_space {};
  stat("/proc/thread-self/ns/net", &name_space);
  return concat(boot, "/", name_space.st_ino);
}

}  // namespace huddle::shm
