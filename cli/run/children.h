// Starting, reaping and ending child processes. The calling process must have only one thread.
#pragma once

#include <signal.h>
#include <sys/types.h>

#include <chrono>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/clock.h"

namespace huddle::cli {

/// How a child ended.
struct Exit {
  pid_t pid = 0;
  /// From waitpid.
  int status = 0;

  /// The exit code as a shell reports it: 128 plus the signal's number for a child that was killed.
  int code() const;
  /// "exited with status 3", "was killed by SIGSEGV".
  std::string describe() const;
};

/// Makes this process a subreaper, so that orphaned descendants become its children and none
/// escapes.
void adopt_orphans();

/// Collects the children that have ended, without waiting. Those killed by a signal come first,
/// because they probably caused the others to exit.
std::vector<Exit> reap();

/// Includes children that have ended but have not been reaped.
std::set<pid_t> list_children();

/// Ends all descendants except the children in `spared`, with SIGTERM and then, after `timeout`,
/// with SIGKILL. Returns every exit that it collected. SIGCHLD must be blocked.
std::vector<Exit> end_descendants(const std::set<pid_t>& spared, Clock::duration timeout);

/// Waits for one of `signals`, which must be blocked. Returns nullopt if `limit` passes first.
std::optional<siginfo_t> await_signal(const sigset_t& signals, Clock::duration limit);

}  // namespace huddle::cli
