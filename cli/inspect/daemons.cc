#include "cli/inspect/daemons.h"

#include <poll.h>

#include <future>

#include "base/codec.h"
#include "base/environment.h"
#include "cli/errors.h"

namespace huddle::cli {
namespace {

/// This allows for the second that the daemon itself waits for other nodes.
constexpr std::chrono::seconds kReplyTimeout{4};

/// No daemon is running at the socket, as when one has exited and left the file behind.
struct NoDaemon : StatusError {
  using StatusError::StatusError;
};

}  // namespace

DaemonClient::DaemonClient(const std::string& socket) : socket_(socket) {
  socket_.open();
  if (!socket_.connect(Time())) {
    throw NoDaemon(HUDDLE_ERROR_DAEMON_LOST, "no daemon listens at " + socket);
  }
  // Anyone can bind a private daemon's name.
  if (socket.starts_with(shm::private_socket_prefix()) && socket_.daemon_uid() != geteuid()) {
    throw NoDaemon(HUDDLE_ERROR_DAEMON_LOST, "another user listens at " + socket);
  }
  ask(shm::Hello{}, kReplyTimeout);
}

shm::Reply DaemonClient::ask(const shm::Request& request, Duration timeout) {
  const Time deadline = Clock::now() + timeout;
  const std::string name = socket_.describe();
  socket_.send(request, deadline);
  for (;;) {
    if (auto reply = socket_.receive()) {
      const auto* refusal = std::get_if<StatusError>(&*reply);
      if (refusal == nullptr) return std::move(*reply);
      throw StatusError(refusal->status, concat(name, " refuses: ", refusal->message));
    }
    if (socket_.channel().ended()) throw NoDaemon(HUDDLE_ERROR_DAEMON_LOST, name + " has stopped");
    if (!await(socket_.fd(), POLLIN, deadline)) {
      throw StatusError(HUDDLE_ERROR_DAEMON_LOST, name + " does not answer. It may be frozen");
    }
  }
}

shm::DaemonStatus DaemonClient::inspect(bool for_trace) {
  ask(shm::Inspect{for_trace, named_interfaces()}, kReplyTimeout);
  const shm::Mapping answer(socket_.channel().take_descriptor());
  return decode<shm::DaemonStatus>({reinterpret_cast<const char*>(answer.data()), answer.size()});
}

std::vector<DaemonReport> query_daemons(const std::string& named, bool for_trace) {
  const std::string chosen = named.empty() ? named_socket() : named;
  const auto query = [&](const std::string& socket) -> std::optional<DaemonReport> {
    try {
      return DaemonReport{socket, DaemonClient(socket).inspect(for_trace)};
    } catch (const NoDaemon& error) {
      if (chosen.empty()) return std::nullopt;
      return DaemonReport{socket, {}, error.message};
    } catch (const StatusError& error) {
      return DaemonReport{socket, {}, error.message};
    }
  };
  // Query the daemons in parallel, since each may take seconds.
  std::vector<std::future<std::optional<DaemonReport>>> queries;
  for (const std::string& socket :
       chosen.empty() ? shm::list_daemon_sockets() : std::vector{chosen}) {
    queries.push_back(std::async(query, socket));
  }
  std::vector<DaemonReport> reports;
  for (auto& each : queries) {
    if (auto report = each.get()) reports.push_back(std::move(*report));
  }
  return reports;
}

int print_daemon_errors(const std::vector<DaemonReport>& reports) {
  int code = reports.empty() ? 1 : 0;
  if (reports.empty()) {
    print_error(concat("no daemon is running, at ", shm::kServiceSocket,
                       " or as this user. Name another with --socket"));
  }
  for (const DaemonReport& report : reports) {
    if (report.error.empty()) continue;
    print_error(plain(report.error));
    code = 1;
  }
  return code;
}

}  // namespace huddle::cli
