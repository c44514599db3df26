// How the processes in a join tell each other apart.
#pragma once

#include <cstdint>
#include <string>

#include "base/descriptor.h"

namespace huddle::client {

struct Process {
  static Process self();

  /// "pid 8141 on node-b".
  std::string describe() const;
  /// A hash that is equal for two records of the same process: see is().
  std::uint64_t id() const;
  bool is(const Process& other) const { return pid == other.pid && shares_pids_with(other); }
  bool shares_pids_with(const Process& other) const {
    return boot == other.boot && pid_namespace == other.pid_namespace;
  }

  std::string host;
  /// The kernel's boot id, which is equal for all processes of one machine, in containers or not.
  std::string boot;
  std::uint64_t pid_namespace = 0;
  std::int32_t pid = 0;
  /// A hash that is equal for processes with the same parent, command line and working directory.
  std::uint64_t origin = 0;

  void fields(auto& codec) { codec(host, boot, pid_namespace, pid, origin); }
};

/// Tells whether a process has ended. It works only within this process's pid namespace.
class ProcessWatch {
 public:
  explicit ProcessWatch(const Process& process);

  /// With `wait`, allows the process half a second, since it closes its sockets just before it
  /// ends.
  bool has_ended(bool wait = false) const;

 private:
  Descriptor pidfd_;
  bool was_gone_ = false;
};

}  // namespace huddle::client
