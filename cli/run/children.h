// Starting, reaping and ending child processes. All of it needs a process with one thread.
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

  /// As a shell gives it: 128 plus the signal's number for a child that was killed.
  int code() const;
  /// "exited with status 3", "was killed by SIGSEGV".
  std::string describe() const;
};

/// Makes this process the parent of any descendant that loses its own, so that none can slip away.
void adopt_orphans();

/// Collects the children that have ended, without waiting. Those killed by a signal come first,
/// as the likelier cause of the others' end.
std::vector<Exit> reap();

/// Living or not yet reaped.
std::set<pid_t> list_children();

/// Ends all descendants but the children in `spared`: with SIGTERM, and with SIGKILL once
/// `patience` has run out. Returns every exit that it collected. SIGCHLD must be blocked.
std::vector<Exit> end_descendants(const std::set<pid_t>& spared, Clock::duration timeout);

/// Takes one of `signals`, which must be blocked, or nothing if the time runs out first.
std::optional<siginfo_t> await_signal(const sigset_t& signals, Clock::duration limit);

}  // namespace huddle::cli
