#include "base/machine.h"

#include <sys/stat.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include <fstream>
#include <sstream>

#include "base/descriptor.h"
#include "base/text.h"

namespace huddle {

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

std::string contents_of(const std::string& path) {
  const StandardStreamGuard guard;
  std::ostringstream text;
  text << std::ifstream(path).rdbuf();
  return std::move(text).str();
}

std::optional<bool> is_exiting(pid_t pid) {
  constexpr unsigned kExiting = 4;  // The kernel's PF_EXITING.
  const std::string line = contents_of(concat("/proc/", pid, "/stat"));
  // The flags are the seventh field after the program's name, which may hold any character.
  std::istringstream fields(line.substr(line.rfind(')') + 1));
  std::string skipped;
  for (int i = 0; i < 6; ++i) fields >> skipped;
  unsigned flags = 0;
  return fields >> flags ? std::optional((flags & kExiting) != 0) : std::nullopt;
}

std::string boot_id() {
  const std::string line = contents_of("/proc/sys/kernel/random/boot_id");
  return line.empty() ? host_name() : line.substr(0, line.find('\n'));
}

std::uint64_t namespace_id(std::string_view kind) {
  struct stat about {};
  stat(concat("/proc/thread-self/ns/", kind).c_str(), &about);
  return about.st_ino;
}

std::string network_identity() { return concat(boot_id(), "/", namespace_id("net")); }

}  // namespace huddle
