#include "libclient/process/process.h"

#include <poll.h>

#include <filesystem>

#include "base/linux.h"
#include "base/machine.h"
#include "base/unix_channel.h"

namespace huddle::client {

Process Process::self() {
  Process process{host_name(), boot_id(), namespace_id("pid"), getpid()};
  std::error_code unknown;
  process.origin = fingerprint(concat(process.boot, " ", process.pid_namespace, " ", getppid(), " ",
                                      std::filesystem::current_path(unknown).string(), " ",
                                      contents_of("/proc/self/cmdline")));
  return process;
}

std::uint64_t Process::id() const {
  return fingerprint(concat(boot, " ", pid_namespace, " ", pid));
}

std::string Process::describe() const { return concat("pid ", pid, " on ", plain(host)); }

ProcessWatch::ProcessWatch(const Process& process) {
  if (process.pid_namespace == 0 || !process.shares_pids_with(Process::self())) return;
  pidfd_ = open_descriptor([&] { return open_pidfd(process.pid); });
  was_gone_ = !pidfd_ && errno == ESRCH;
}

bool ProcessWatch::has_ended(bool wait) const {
  const Time deadline = Clock::now() + std::chrono::milliseconds(wait ? 500 : 0);
  return was_gone_ || (pidfd_ && await(pidfd_.get(), POLLIN, deadline));
}

}  // namespace huddle::client
