#include "cli/run/job.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

#include "base/environment.h"
#include "base/machine.h"
#include "base/socket_address.h"
#include "base/spawn.h"
#include "cli/errors.h"

namespace huddle::cli {
namespace {

using namespace std::chrono_literals;

constexpr auto kDaemonStartTimeout = 30s;
// How long a rank and a daemon each get between SIGTERM and SIGKILL.
constexpr auto kRankStopTimeout = 2s;
constexpr auto kDaemonStopTimeout = 10s;

constexpr int kCannotRun = 127;

std::string daemon_program() {
  const std::filesystem::path beside = own_program().replace_filename("huddled");
  return access(beside.c_str(), X_OK) == 0 ? beside.string() : "huddled";
}

/// Starts a daemon or a rank. Unless it `keeps_input`, it reads /dev/null.
pid_t start_child(Command command, bool keeps_input, pid_t process_group = 0) {
  const std::string action = "cannot run " + command.arguments.front();
  Descriptor null;
  if (!keeps_input) {
    null = {::open("/dev/null", O_RDONLY | O_CLOEXEC), action};
    command.descriptors[STDIN_FILENO] = null.get();
  }
  const auto [pid, code] = spawn_dependent(command, process_group);
  if (code != 0) throw system_error(action, code);
  return pid;
}

/// Binds a free port of loopback without listening. The kernel then gives the port to nobody who
/// asks for a free one, but PyTorch's store can still listen on it.
Descriptor reserve_port() {
  SocketAddress address;
  address.v4 = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  const char* const action = "cannot find a port for MASTER_PORT";
  Descriptor socket(open_tcp_socket(address), action);
  const int on = 1;
  if (bind(socket.get(), address.get(), address.size()) != 0 ||
      setsockopt(socket.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) != 0) {
    throw system_error(action);
  }
  return socket;
}

/// The first `ranks % nodes` nodes have one rank more than the rest.
int first_rank(int node, const LaunchSettings& settings) {
  return node * (settings.ranks / settings.nodes) + std::min(node, settings.ranks % settings.nodes);
}

}  // namespace

int Job::run() {
  try {
    master_port_ = reserve_port();
    const std::vector<std::string> metrics_addresses = start_daemons();
    if (exit_code_ == 0) {
      for (int node = 0; node < settings_.nodes; ++node) start_ranks(node, metrics_addresses[node]);
      await_ranks();
    }
  } catch (const std::exception& error) {
    print_error(error.what());
    fail(kCannotRun);
  }
  stop();
  return exit_code_;
}

std::vector<std::string> Job::start_daemons() {
  // These close on return. A daemon's later notifications then fail, which it ignores.
  std::vector<NotifySocket> notifications;
  for (int node = 0; node < settings_.nodes; ++node) {
    notifications.emplace_back(workspace_.notify_socket(node));
    start_daemon(node);
  }
  std::vector<std::string> metrics_addresses;
  for (int node = 0; node < settings_.nodes; ++node) {
    if (const auto address = await_daemon(node, notifications[node])) {
      metrics_addresses.push_back(*address);
    }
  }
  return metrics_addresses;
}

void Job::start_daemon(int node) {
  const int port = settings_.metrics_port == 0 ? 0 : settings_.metrics_port + node;
  const std::string metrics =
      settings_.metrics_host.empty() ? "off" : fmt::format("{}:{}", settings_.metrics_host, port);
  const Descriptor log(
      ::open(workspace_.log(node).c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600),
      "cannot run " + daemon_program());
  Command command{
      .arguments = {daemon_program(), "--socket", workspace_.socket(node), "--listen",
                    "127.0.0.1:0", "--metrics", metrics, "--log-level", "info", "--supervised"},
      .environment = {{"NOTIFY_SOCKET", workspace_.notify_socket(node)}},
      .descriptors = {{STDOUT_FILENO, log.get()}, {STDERR_FILENO, log.get()}}};
  if (const std::string config = named_configuration(); !config.empty()) {
    command.arguments.insert(command.arguments.end(), {"--config", config});
  }
  node_of_daemon_[start_child(std::move(command), /*keeps_input=*/false)] = node;
}

std::optional<std::string> Job::await_daemon(int node, const NotifySocket& notifications) {
  const Clock::time_point deadline = Clock::now() + kDaemonStartTimeout;
  while (exit_code_ == 0) {
    if (auto address = notifications.await_ready(Clock::now() + 10ms)) return address;
    if (Clock::now() >= deadline) {
      print_error(fmt::format("the daemon of node {} was not ready after {} s. Its log:\n{}", node,
                              kDaemonStartTimeout.count(), contents_of(workspace_.log(node))));
      fail(1);
    }
    // A daemon's exit or a signal sets exit_code_ here, which ends the wait.
    handle_event(0s);
  }
  return std::nullopt;
}

void Job::start_ranks(int node, const std::string& metrics_address) {
  const int first = first_rank(node, settings_);
  const int end = first_rank(node + 1, settings_);
  Command command{.arguments = settings_.program};
  // All but the last three are torchrun's.
  command.environment = {
      {"WORLD_SIZE", std::to_string(settings_.ranks)},
      {"GROUP_RANK", std::to_string(node)},
      {"GROUP_WORLD_SIZE", std::to_string(settings_.nodes)},
      {"ROLE_NAME", "default"},
      {"ROLE_WORLD_SIZE", std::to_string(settings_.ranks)},
      {"MASTER_ADDR", "127.0.0.1"},
      {"MASTER_PORT", std::to_string(SocketAddress::local_end(master_port_.get()).port())},
      {"TORCHELASTIC_RUN_ID", workspace_.name()},
      {"TORCHELASTIC_RESTART_COUNT", "0"},
      {"TORCHELASTIC_MAX_RESTARTS", "0"},
      {"TORCHELASTIC_USE_AGENT_STORE", "False"},
      {"LOCAL_WORLD_SIZE", std::to_string(end - first)},
      {"HUDDLE_SOCKET", workspace_.socket(node)},
      {"HUDDLE_STORE", workspace_.store_url()},
      {"HUDDLE_METRICS_URL", std::nullopt}};
  if (!settings_.metrics_host.empty()) {
    command.environment["HUDDLE_METRICS_URL"] = fmt::format("http://{}/metrics", metrics_address);
  }
  // As under torchrun, so that each rank does not start a thread for every core.
  if (settings_.ranks > 1 && environment_variable("OMP_NUM_THREADS").empty()) {
    command.environment["OMP_NUM_THREADS"] = "1";
  }
  for (int rank = first; rank < end; ++rank) {
    command.environment["ROLE_RANK"] = std::to_string(rank);
    command.environment["RANK"] = std::to_string(rank);
    command.environment["LOCAL_RANK"] = std::to_string(rank - first);
    rank_of_process_[start_child(command, /*keeps_input=*/rank == 0, launcher_.process_group)] =
        rank;
  }
}

void Job::await_ranks() {
  while (!rank_of_process_.empty() && !is_orphaned()) {
    if (grace_ends_ && Clock::now() >= *grace_ends_) {
      std::set<int> ranks;
      for (const auto& [pid, rank] : rank_of_process_) ranks.insert(rank);
      std::string list;
      for (const int rank : ranks) list += concat(list.empty() ? "" : ", ", rank);
      print_error(fmt::format("ending rank{} {}, still running after {:g} s",
                              ranks.size() > 1 ? "s" : "", list, settings_.grace.count()));
      fail(1);
      return;
    }
    handle_event(grace_ends_ ? *grace_ends_ - Clock::now() : 1h);
  }
}

void Job::stop() {
  if (is_orphaned()) {
    end_descendants({}, 0s);
    return;
  }
  // The daemons go last, because a rank may still use its group as it handles SIGTERM.
  rank_of_process_.clear();
  std::set<pid_t> daemons;
  for (const auto& [pid, node] : node_of_daemon_) daemons.insert(pid);
  for (const Exit& exit : end_descendants(daemons, kRankStopTimeout)) on_exit(exit);
  daemons_told_to_stop_ = true;
  for (const Exit& exit : end_descendants({}, kDaemonStopTimeout)) on_exit(exit);
}

void Job::handle_event(Clock::duration limit) {
  const auto signal = await_signal(launcher_.signals, limit);
  if (signal && signal->si_signo != SIGCHLD) forward(*signal);
  for (const Exit& exit : reap()) on_exit(exit);
  if (is_orphaned()) fail(1);
}

void Job::forward(const siginfo_t& signal) {
  const int number = signal.si_signo;
  if (signal.si_code != SI_QUEUE || signal.si_value.sival_int != Launcher::kFromTerminal) {
    for (const auto& [pid, rank] : rank_of_process_) kill(pid, number);
  }
  if (number == SIGUSR1 || number == SIGUSR2) return;
  start_grace();
  const bool still_starting = rank_of_process_.empty();
  if (still_starting) fail(128 + number);
}

void Job::on_exit(const Exit& exit) {
  if (const auto rank = rank_of_process_.extract(exit.pid)) {
    if (exit.code() == 0) return;
    print_error(fmt::format("rank {} (pid {}) {}", rank.mapped(), exit.pid, exit.describe()));
    fail(exit.code());
  } else if (const auto node = node_of_daemon_.extract(exit.pid)) {
    // SIGTERM kills a daemon that has not yet set up its handler.
    if (daemons_told_to_stop_ && (exit.code() == 0 || exit.code() == 128 + SIGTERM)) return;
    std::string log = contents_of(workspace_.log(node.mapped()));
    if (log.ends_with('\n')) log.pop_back();
    print_error(fmt::format("the daemon of node {} (pid {}) {}. Its log:\n{}", node.mapped(),
                            exit.pid, exit.describe(), log));
    fail(1);
  }
}

void Job::fail(int code) {
  if (exit_code_ == 0) exit_code_ = code;
  start_grace();
}

void Job::start_grace() {
  if (grace_ends_) return;
  grace_ends_ = Clock::now() + std::chrono::duration_cast<Clock::duration>(settings_.grace);
}

bool Job::is_orphaned() const { return getppid() != launcher_.pid; }

}  // namespace huddle::cli
