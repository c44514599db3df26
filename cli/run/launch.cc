// A process cannot clean up after its own SIGKILL, so a job is run by two processes. The launcher,
// which the user started, only forwards signals. Its child, the supervisor, runs the job. Whichever
// of them outlives the other ends all descendants and removes the workspace.
#include "cli/run/launch.h"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/error.h"
#include "base/host_port.h"
#include "cli/errors.h"
#include "cli/run/children.h"
#include "cli/run/job.h"
#include "cli/run/workspace.h"

namespace huddle::cli {
namespace {

using namespace std::chrono_literals;

constexpr int kHighestPort = 65535;

void validate(const LaunchSettings& settings) {
  if (settings.program.empty()) {
    throw UsageError("no program was given. Use: huddle run -n RANKS -- PROGRAM ARGS...");
  }
  if (settings.nodes > settings.ranks) {
    throw UsageError(fmt::format("--nodes is {} but -n is {}, and every node needs a rank",
                                 settings.nodes, settings.ranks));
  }
  if (settings.metrics_port + settings.nodes - 1 > kHighestPort) {
    throw UsageError(fmt::format("--metrics needs {} ports from {}, but the last port is {}",
                                 settings.nodes, settings.metrics_port, kHighestPort));
  }
}

/// Returns the signals to wait for: those that are forwarded, and SIGCHLD.
sigset_t block_signals() {
  sigset_t awaited;
  sigemptyset(&awaited);
  for (const int number : {SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2}) {
    struct sigaction inherited {};
    sigaction(number, nullptr, &inherited);
    const bool under_nohup = number == SIGHUP && inherited.sa_handler == SIG_IGN;
    if (under_nohup) continue;
    signal(number, SIG_DFL);
    sigaddset(&awaited, number);
  }
  // A write to a closed pipe, or to the terminal from the background, must not stop the clean-up.
  sigset_t blocked = awaited;
  sigaddset(&blocked, SIGPIPE);
  sigaddset(&blocked, SIGTTOU);
  sigprocmask(SIG_BLOCK, &blocked, nullptr);
  return awaited;
}

int supervise(const LaunchSettings& settings, const Workspace& workspace,
              const Launcher& launcher) noexcept {
  int code = 1;
  try {
    // The supervisor and the daemons leave the launcher's process group, so that Ctrl-C or a kill
    // of that group spares them until the ranks are done.
    setpgid(0, 0);
    adopt_orphans();
    prctl(PR_SET_PDEATHSIG, SIGCHLD);
    code = Job(settings, workspace, launcher).run();
  } catch (const std::exception& error) {
    print_error(error.what());
  }
  workspace.remove();
  return code;
}

Exit relay_signals_until_exit(pid_t supervisor, const sigset_t& signals) {
  for (;;) {
    for (const Exit& exit : reap()) {
      if (exit.pid == supervisor) return exit;
    }
    const auto signal = await_signal(signals, 1h);
    if (!signal || signal->si_signo == SIGCHLD) continue;
    const bool typed = signal->si_code == SI_KERNEL && signal->si_signo != SIGHUP;
    sigqueue(supervisor, signal->si_signo, {.sival_int = typed ? Launcher::kFromTerminal : 0});
  }
}

}  // namespace

void LaunchSettings::set_metrics(const std::string& address, const char* source) {
  if (address == "off") return;
  const auto given = HostPort::parse(address);
  // The daemons are given the host as it was typed, with any brackets.
  metrics_host = address.starts_with(':') ? "0.0.0.0" : address.substr(0, address.rfind(':'));
  if (!given) {
    throw UsageError(fmt::format("{} is {}, but must be ADDR:PORT, as in 127.0.0.1:29602", source,
                                 quote(address)));
  }
  metrics_port = given->port;
}

int launch(const LaunchSettings& settings) {
  validate(settings);
  const Launcher launcher{.pid = getpid(), .process_group = getpgrp(), .signals = block_signals()};
  // A shell that ran this command with exec may have left it children that are not part of the job.
  const std::set<pid_t> earlier_children = list_children();
  adopt_orphans();
  const Workspace workspace;

  const pid_t supervisor = fork();
  if (supervisor < 0) throw system_error("cannot start the job");
  if (supervisor == 0) _exit(supervise(settings, workspace, launcher));

  const Exit exit = relay_signals_until_exit(supervisor, launcher.signals);
  if (WIFSIGNALED(exit.status)) {
    print_error(fmt::format("the job's supervisor (pid {}) {}", supervisor, exit.describe()));
    end_descendants(earlier_children, 0s);
  }
  return exit.code();
}

std::filesystem::path own_program() { return std::filesystem::read_symlink("/proc/self/exe"); }

}  // namespace huddle::cli
