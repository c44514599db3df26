#include "base/machine.h"

#include <sys/stat.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <sstream>

#include "base/descriptor.h"
#include "base/text.h"

namespace huddle {
namespace {

/// The fields of a `stat` file in /proc that follow the program's name, which may hold any
/// character.
std::istringstream stat_fields(const std::string& directory) {
  const std::string line = contents_of(directory + "/stat");
  return std::istringstream(line.substr(line.rfind(')') + 1));
}

ProcessState thread_state(const std::string& directory) {
  char letter = 0;
  stat_fields(directory) >> letter;
  switch (letter) {
    case 'S':
      return ProcessState::kAsleep;
    case 'R':
      return ProcessState::kComputing;
    case 'D':
      return ProcessState::kInDiskWait;
    case 'T':
    case 't':
      return ProcessState::kStopped;
    default:
      return ProcessState::kUnknown;
  }
}

}  // namespace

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
  // The flags are the seventh field.
  std::istringstream fields = stat_fields(concat("/proc/", pid));
  std::string skipped;
  for (int i = 0; i < 6; ++i) fields >> skipped;
  unsigned flags = 0;
  return fields >> flags ? std::optional((flags & kExiting) != 0) : std::nullopt;
}

ProcessState process_state(pid_t pid, int other_threads) {
  const std::string threads = concat("/proc/", pid, "/task");
  ProcessState state = thread_state(concat(threads, "/", pid));
  if (state != ProcessState::kAsleep || other_threads == 0) return state;
  std::error_code failure;
  for (std::filesystem::directory_iterator it(threads, failure), end;
       !failure && it != end && other_threads-- >= 0; it.increment(failure)) {
    const ProcessState other = thread_state(it->path());
    if (other == ProcessState::kComputing) return other;
    if (other == ProcessState::kInDiskWait) state = other;
  }
  return state;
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
