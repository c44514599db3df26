#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/descriptor.h"
#include "cli/run/children.h"
#include "cli/run/launch.h"
#include "cli/run/notify_socket.h"
#include "cli/run/workspace.h"

namespace huddle::cli {

/// What the supervisor knows of the process that the user started.
struct Launcher {
  /// Marks a forwarded signal that came from the terminal. The ranks have had it already, because
  /// the terminal signals the whole process group.
  static constexpr int kFromTerminal = 1;

  pid_t pid = 0;
  /// The ranks join this process group, so that they can use the terminal.
  pid_t process_group = 0;
  /// The signals that both processes block, and receive with await_signal.
  sigset_t signals{};
};

/// The daemons and ranks of one launch, as children of the supervisor.
class Job {
 public:
  Job(const LaunchSettings& settings, const Workspace& workspace, const Launcher& launcher)
      : settings_(settings), workspace_(workspace), launcher_(launcher) {}

  /// Runs the job until no descendant is left. The first failure decides the exit code.
  int run();

 private:
  /// Returns the address of each node's metrics, once all daemons are ready or the job has failed.
  std::vector<std::string> start_daemons();
  void start_daemon(int node);
  /// Returns the address of the node's metrics, or nothing if the job failed before it was ready.
  std::optional<std::string> await_daemon(int node, const NotifySocket& notifications);
  void start_ranks(int node, const std::string& metrics_address);
  void await_ranks();
  void stop();

  /// Waits for one signal or exit, and acts on it.
  void handle_event(Clock::duration limit);
  void forward(const siginfo_t& signal);
  void on_exit(const Exit& exit);
  void fail(int code);
  void start_grace();
  bool is_orphaned() const;

  const LaunchSettings& settings_;
  const Workspace& workspace_;
  const Launcher& launcher_;
  /// Keeps MASTER_PORT for this job.
  Descriptor master_port_;

  // The daemons and ranks that are still running, by pid.
  std::map<pid_t, int> node_of_daemon_;
  std::map<pid_t, int> rank_of_process_;

  bool daemons_told_to_stop_ = false;
  std::optional<Clock::time_point> grace_ends_;
  int exit_code_ = 0;
};

}  // namespace huddle::cli
