#include "base/linux.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <climits>
#include <csignal>
#include <filesystem>
#include <vector>

#include "base/text.h"

namespace huddle {
namespace {

// These numbers are the same on every architecture.
constexpr long kPidfdOpen = 434;
constexpr long kCloseRange = 436;

/// In the order of their numbers on x86-64 and aarch64, from 1.
constexpr std::array kSignalNames{
    "HUP",  "INT",  "QUIT", "ILL",    "TRAP",   "ABRT",  "BUS",  "FPE",  "KILL", "USR1", "SEGV",
    "USR2", "PIPE", "ALRM", "TERM",   "STKFLT", "CHLD",  "CONT", "STOP", "TSTP", "TTIN", "TTOU",
    "URG",  "XCPU", "XFSZ", "VTALRM", "PROF",   "WINCH", "POLL", "PWR",  "SYS"};
static_assert(kSignalNames.size() == SIGSYS);

}  // namespace

int open_pidfd(pid_t pid) { return static_cast<int>(syscall(kPidfdOpen, pid, 0)); }

pid_t thread_id() { return static_cast<pid_t>(syscall(SYS_gettid)); }

void close_from(int lowest) {
  if (syscall(kCloseRange, lowest, UINT_MAX, 0) == 0) return;
  // Before Linux 5.9.
  std::vector<int> open;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd", ignored)) {
    open.push_back(std::stoi(entry.path().filename()));
  }
  for (const int fd : open) {
    if (fd >= lowest) ::close(fd);
  }
}

std::string signal_name(int number) {
  if (number < 1 || number > SIGSYS) return concat("signal ", number);
  return concat("SIG", kSignalNames[static_cast<std::size_t>(number - 1)]);
}

}  // namespace huddle
