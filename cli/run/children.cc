#include "cli/run/children.h"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <sstream>

#include <fmt/format.h>

#include "base/error.h"
#include "base/linux.h"

namespace huddle::cli {
namespace {

using namespace std::chrono_literals;

/// Returns 0 if the process is gone.
pid_t parent_of(const std::filesystem::path& process) {
  // "pid (name) state parent ...", where the name may hold any character.
  std::string stat;
  std::getline(std::ifstream(process / "stat"), stat, '\0');
  std::istringstream fields(stat.substr(stat.rfind(')') + 1));
  char state = 0;
  pid_t parent = 0;
  fields >> state >> parent;
  return parent;
}

}  // namespace

int Exit::code() const {
  return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}

std::string Exit::describe() const {
  if (!WIFSIGNALED(status)) return fmt::format("exited with status {}", code());
  return "was killed by " + signal_name(WTERMSIG(status));
}

void adopt_orphans() {
  if (prctl(PR_SET_CHILD_SUBREAPER, 1) != 0) throw system_error("cannot become a subreaper");
}

std::vector<Exit> reap() {
  std::vector<Exit> exits;
  for (Exit exit; (exit.pid = waitpid(-1, &exit.status, WNOHANG)) > 0;) exits.push_back(exit);
  std::ranges::stable_sort(exits, {}, [](const Exit& exit) { return !WIFSIGNALED(exit.status); });
  return exits;
}

std::set<pid_t> list_children() {
  // This scans /proc, because some kernels lack /proc/self/task/*/children.
  std::set<pid_t> children;
  const pid_t self = getpid();
  for (const auto& entry : std::filesystem::directory_iterator("/proc")) {
    const auto pid = static_cast<pid_t>(std::strtol(entry.path().filename().c_str(), nullptr, 10));
    if (pid > 0 && parent_of(entry.path()) == self) children.insert(pid);
  }
  return children;
}

std::vector<Exit> end_descendants(const std::set<pid_t>& spared, Clock::duration timeout) {
  // Only children are signalled, because their ids cannot be reused until they are reaped. Deeper
  // descendants become children as their parents die.
  const Clock::time_point deadline = Clock::now() + timeout;
  sigset_t child_ended;
  sigemptyset(&child_ended);
  sigaddset(&child_ended, SIGCHLD);
  std::vector<Exit> exits;
  std::set<pid_t> asked;
  for (;;) {
    for (const Exit& exit : reap()) exits.push_back(exit);
    bool remaining = false;
    for (const pid_t child : list_children()) {
      // A child that has changed its user cannot be signalled, so it must not be waited for.
      if (spared.contains(child) || kill(child, 0) != 0) continue;
      remaining = true;
      if (Clock::now() >= deadline) {
        kill(child, SIGKILL);
      } else if (asked.insert(child).second) {
        // Send SIGCONT only to a child that is stopped. Otherwise it could cancel the SIGSTOP of a
        // debugger, or of a sanitizer that looks for leaks as the child exits.
        siginfo_t stop{};
        waitid(P_PID, static_cast<id_t>(child), &stop, WSTOPPED | WNOHANG | WNOWAIT);
        kill(child, SIGTERM);
        if (stop.si_pid != 0) kill(child, SIGCONT);
      }
    }
    if (!remaining) return exits;
    await_signal(child_ended, 50ms);
  }
}

std::optional<siginfo_t> await_signal(const sigset_t& signals, Clock::duration limit) {
  const std::chrono::nanoseconds wait = std::max(limit, Clock::duration::zero());
  const timespec timeout{.tv_sec = wait / 1s, .tv_nsec = (wait % 1s).count()};
  siginfo_t signal{};
  if (sigtimedwait(&signals, &signal, &timeout) < 0) return std::nullopt;
  return signal;
}

}  // namespace huddle::cli
