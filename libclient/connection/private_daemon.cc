#include "libclient/connection/private_daemon.h"

#include <sched.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>

#include "base/codec.h"
#include "base/machine.h"
#include "libclient/connection/daemon_program.h"
#include "libclient/connection/sandbox.h"
#include "libclient/process/environment.h"
#include "libclient/process/standard_error.h"

namespace huddle::client {
namespace {

/// Any user can take a name in the abstract namespace, so there are others to fall back on.
constexpr int kSocketNames = 8;

/// What a daemon would inherit from this process, and must not impose on another job.
std::string inheritance() {
  std::string text =
      concat(sandbox_of_job(), " ", getpriority(PRIO_PROCESS, 0), " ", sched_getscheduler(0));
  for (const auto resource : {RLIMIT_AS, RLIMIT_CPU, RLIMIT_DATA, RLIMIT_FSIZE, RLIMIT_NOFILE}) {
    rlimit limit{};
    getrlimit(resource, &limit);
    // The daemon raises its limit on descriptors as far as it may.
    text += concat(" ", resource == RLIMIT_NOFILE ? limit.rlim_max : limit.rlim_cur);
  }
  return text;
}

/// A socket's name starts with a hash of the settings, so that a rank never gets a daemon with
/// other settings than its own.
std::string socket_prefix(const Configuration& configuration) {
  const std::uint64_t settings = fingerprint(
      encode(std::array{network_identity(), named_interfaces(), named_listen_address(),
                        checked_metrics_address(), environment_variable("HUDDLE_TRANSPORT"),
                        configuration.path, configuration.text, configuration.key}));
  return concat(shm::private_socket_prefix(), shm::kClientProtocol, "-", settings, "-");
}

std::uint64_t job_fingerprint(const std::string& rendezvous) {
  return fingerprint(encode(
      std::array{job_identity(/*world_size=*/0).name, scheduler_job(), rendezvous, inheritance()}));
}

/// Keeps the ranks of a job from all starting a daemon at once. It only saves work, because just
/// one daemon can bind the socket. So it is not waited for long: its holder may have been stopped.
class StartLock {
 public:
  StartLock(const std::string& socket, Time deadline)
      : holder_(open_descriptor([] { return ::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0); })) {
    const UnixAddress address(socket + ".lock");
    deadline = std::min(deadline, Clock::now() + std::chrono::seconds(1));
    for (Backoff backoff; ::bind(holder_.get(), address.get(), address.size()) != 0 &&
                          errno == EADDRINUSE && backoff.pause(deadline);) {
    }
  }

 private:
  const Descriptor holder_;
};

std::shared_ptr<Connection> start_daemon(const std::string& socket,
                                         const Configuration& configuration, Time deadline) {
  const StartLock lock(socket, deadline);
  if (auto connection = Connection::open(socket, deadline)) return connection;
  std::vector<std::string> arguments{"--private", "--socket", socket};
  if (!configuration.path.empty()) {
    arguments.insert(arguments.end(), {"--config", configuration.path});
  }
  if (const std::string address = named_listen_address(); !address.empty()) {
    arguments.insert(arguments.end(), {"--listen", address});
  }
  if (const std::string address = checked_metrics_address(); !address.empty()) {
    arguments.insert(arguments.end(), {"--metrics", address});
  }
  // This returns once the daemon has detached and is listening.
  const auto [has_started, output] = run_huddled(std::move(arguments), deadline);
  if (auto connection = Connection::open(socket, deadline)) {
    if (const auto at = output.find("HUDDLE_METRICS: "); has_started && at != std::string::npos) {
      print_warning(output.substr(at));
    }
    return connection;
  }
  throw StatusError(
      HUDDLE_ERROR_DAEMON_LOST,
      "huddled did not start: " + (output.empty() ? "it ended without a word" : output));
}

std::shared_ptr<Connection> connect_once(const std::string& first_socket,
                                         const Configuration& configuration, Time deadline,
                                         bool may_start) {
  for (int i = 0; i < kSocketNames; ++i) {
    const std::string socket = i == 0 ? first_socket : concat(first_socket, "-", i);
    auto connection = Connection::open(socket, deadline);
    if (!connection && !may_start) return nullptr;
    if (!connection) connection = start_daemon(socket, configuration, deadline);
    // The daemon will be given access to this process's memory.
    if (connection->daemon_uid() != geteuid()) continue;
    connection->request_welcome(shm::Hello{}, deadline);
    return connection;
  }
  throw StatusError(HUDDLE_ERROR_SYSTEM,
                    concat("another user has taken the socket ", first_socket,
                           ". Set HUDDLE_JOB, which the name is made from, to another value"));
}

}  // namespace

std::shared_ptr<Connection> connect_to_private_daemon(const Configuration& configuration,
                                                      const std::string& rendezvous, Time deadline,
                                                      bool may_start) {
  const std::string prefix = socket_prefix(configuration);
  const std::string socket =
      Connection::find_path_in_use(prefix).value_or(concat(prefix, job_fingerprint(rendezvous)));
  // An idle daemon may exit at any moment, even with our connection in its backlog.
  constexpr int kAttempts = 3;
  for (int attempt = 1;; ++attempt) {
    try {
      return connect_once(socket, configuration, deadline, may_start);
    } catch (const StatusError& error) {
      const bool has_time = attempt < kAttempts && Clock::now() < deadline;
      if (error.status != HUDDLE_ERROR_DAEMON_LOST || !has_time) throw;
    }
  }
}

}  // namespace huddle::client
