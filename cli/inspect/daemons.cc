#include "cli/inspect/daemons.h"

#include <poll.h>

#include <future>

#include "base/codec.h"
#include "base/environment.h"
#include "cli/errors.h"

namespace huddle::cli {
namespace {

/// The daemon itself waits a second for other nodes.
constexpr std::chrono::seconds kPatience{4};

/// A socket that a daemon has left behind.
struct Unattended : StatusError {
  using StatusError::StatusError;
};

}  // namespace

DaemonLine::DaemonLine(const std::string& socket) : socket_(socket) {
  socket_.open();
  if (!socket_.connect(Time())) {
    throw Unattended(HUDDLE_ERROR_DAEMON_LOST, "no daemon listens at " + socket);
  }
  ask(shm::Hello{}, kPatience);
}

shm::Reply DaemonLine::ask(const shm::Request& request, Duration patience) {
  const Time deadline = Clock::now() + patience;
  const std::string name = socket_.describe();
  socket_.send(request, deadline);
  for (;;) {
    if (auto reply = socket_.receive()) {
      const auto* refusal = std::get_if<StatusError>(&*reply);
      if (refusal == nullptr) return std::move(*reply);
      throw StatusError(refusal->status, concat(name, " refuses: ", refusal->message));
    }
    if (socket_.channel().ended())
      throw Unattended(HUDDLE_ERROR_DAEMON_LOST, name + " has stopped");
    if (!await(socket_.fd(), POLLIN, deadline)) {
      throw StatusError(HUDDLE_ERROR_DAEMON_LOST, name + " does not answer. It may be frozen");
    }
  }
}

shm::DaemonStatus DaemonLine::inspect(bool for_trace) {
  ask(shm::Inspect{for_trace, named_interfaces()}, kPatience);
  const shm::Mapping answer(socket_.channel().take_descriptor());
  return decode<shm::DaemonStatus>({reinterpret_cast<const char*>(answer.data()), answer.size()});
}

std::vector<Sighting> look(const std::string& named, bool for_trace) {
  const std::string chosen = named.empty() ? named_socket() : named;
  const auto visit = [&](const std::string& socket) -> std::optional<Sighting> {
    try {
      return Sighting{socket, DaemonLine(socket).inspect(for_trace)};
    } catch (const Unattended& error) {
      if (chosen.empty()) return std::nullopt;
      return Sighting{socket, {}, error.message};
    } catch (const StatusError& error) {
      return Sighting{socket, {}, error.message};
    }
  };
  // At once, since each may take seconds.
  std::vector<std::future<std::optional<Sighting>>> visits;
  for (const std::string& socket :
       chosen.empty() ? shm::list_daemon_sockets() : std::vector{chosen}) {
    visits.push_back(std::async(visit, socket));
  }
  std::vector<Sighting> sightings;
  for (auto& each : visits) {
    if (auto sighting = each.get()) sightings.push_back(std::move(*sighting));
  }
  return sightings;
}

int report_faults(const std::vector<Sighting>& sightings) {
  int code = sightings.empty() ? 1 : 0;
  if (sightings.empty()) {
    complain(concat("no daemon is running, at ", shm::kServiceSocket,
                    " or as this user. Name another with --socket"));
  }
  for (const Sighting& sighting : sightings) {
    if (sighting.fault.empty()) continue;
    complain(plain(sighting.fault));
    code = 1;
  }
  return code;
}

}  // namespace huddle::cli
