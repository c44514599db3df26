#pragma once

#include <sys/types.h>

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/descriptor.h"
#include "tests/harness/eventually.h"

namespace huddle::harness {

/// Variables to add to the test's own environment. An empty value unsets the variable.
using Environment = std::map<std::string, std::string>;

/// A child process, which is killed if it outlives this object or the test.
class Process {
 public:
  /// Runs a program, and keeps what it prints.
  explicit Process(const std::vector<std::string>& command, const Environment& environment = {});
  /// Runs `body` in a fork of the test. The fork prints any expectation that fails, and then exits
  /// with 1.
  explicit Process(const std::function<void()>& body, const Environment& environment = {});
  Process(const Process&) = delete;
  ~Process();

  pid_t pid() const { return pid_; }
  void signal(int number) const;
  /// Sends SIGSTOP, and waits until it has taken effect.
  void freeze() const;
  bool running();
  /// Waits for the process to end. Returns its exit code, or 128 plus the signal that ended it, or
  /// -1 if it is still running at the timeout.
  int wait(Duration timeout = kWaitTimeout);
  /// What a program has written to standard output and standard error so far.
  std::string output() const;

 private:
  /// Forks, and returns true in the child.
  bool start(const Environment& environment);

  pid_t pid_ = 0;
  Descriptor output_;
  std::optional<int> exit_code_;
};

/// A number from a file in /proc/PID, such as "RssAnon" (in KiB) or "Threads".
long process_status(pid_t pid, const std::string& field, const std::string& file = "status");
std::size_t open_descriptors(pid_t pid);
/// The CPU time that all threads of a process have used.
Duration cpu_time(pid_t pid);

}  // namespace huddle::harness
