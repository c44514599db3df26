#include "cli/inspect/daemons.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <algorithm>
#include <filesystem>
#include <future>
#include <set>

#include "base/codec.h"
#include "cli/errors.h"

namespace huddle::cli {
namespace {

namespace fs = std::filesystem;

/// The daemon itself waits a second for other nodes.
constexpr std::chrono::seconds kPatience{4};

/// A socket that a daemon has left behind.
struct Unattended : StatusError {
  using StatusError::StatusError;
};

Descriptor connect_to(const std::string& path) {
  const sockaddr_un address = unix_address(path);
  Descriptor socket(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0),
                    "cannot open a socket");
  if (::connect(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0) {
    return socket;
  }
  const int code = errno;
  if (code == ENOENT || code == ECONNREFUSED) {
    throw Unattended(HUDDLE_ERROR_DAEMON_LOST, "no daemon listens at " + path);
  }
  throw system_error("cannot connect to the daemon at " + path, code);
}

std::vector<fs::path> entries_of(const fs::path& directory) {
  std::vector<fs::path> paths;
  std::error_code failure;
  for (fs::directory_iterator it(directory, failure); !failure && it != fs::directory_iterator();
       it.increment(failure)) {
    paths.push_back(it->path());
  }
  std::ranges::sort(paths);
  return paths;
}

std::vector<std::string> likely_sockets() {
  std::vector<std::string> sockets{std::string(shm::kServiceSocket)};
  std::set<std::pair<dev_t, ino_t>> seen;
  for (const std::string& base : {variable("TMPDIR"), std::string("/tmp")}) {
    for (const fs::path& folder : entries_of(base)) {
      struct stat found {};
      if (!folder.filename().string().starts_with("huddle-") ||
          lstat(folder.c_str(), &found) != 0 || !S_ISDIR(found.st_mode) ||
          found.st_uid != geteuid() || (found.st_mode & 077) != 0 ||
          !seen.emplace(found.st_dev, found.st_ino).second) {
        continue;
      }
      for (const fs::path& file : entries_of(folder)) {
        if (file.extension() == ".sock") sockets.push_back(file);
      }
    }
  }
  return sockets;
}

}  // namespace

DaemonLine::DaemonLine(const std::string& socket)
    : name_("the daemon at " + socket), channel_(connect_to(socket)) {
  ask(shm::Hello{}, kPatience);
}

shm::Reply DaemonLine::ask(const shm::Request& request, Duration patience) {
  const Time deadline = Clock::now() + patience;
  channel_.send(encode(request), {}, deadline);
  for (;;) {
    if (const auto message = channel_.receive()) {
      auto reply = decode<shm::Reply>(*message);
      const auto* refusal = std::get_if<StatusError>(&reply);
      if (refusal == nullptr) return reply;
      throw StatusError(refusal->status, concat(name_, " refuses: ", refusal->message));
    }
    if (channel_.ended()) throw Unattended(HUDDLE_ERROR_DAEMON_LOST, name_ + " has stopped");
    if (!await(channel_.fd(), POLLIN, deadline)) {
      throw StatusError(HUDDLE_ERROR_DAEMON_LOST, name_ + " does not answer. It may be frozen");
    }
  }
}

shm::DaemonStatus DaemonLine::inspect(bool for_trace) {
  const std::string interfaces = variable("HUDDLE_IFNAME");
  ask(shm::Inspect{for_trace, interfaces.empty() ? variable("GLOO_SOCKET_IFNAME") : interfaces},
      kPatience);
  const shm::Mapping answer(channel_.take_descriptor());
  return decode<shm::DaemonStatus>({reinterpret_cast<const char*>(answer.data()), answer.size()});
}

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

std::vector<Sighting> look(const std::string& named, bool for_trace) {
  const std::string chosen = named.empty() ? variable("HUDDLE_SOCKET") : named;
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
  for (const std::string& socket : chosen.empty() ? likely_sockets() : std::vector{chosen}) {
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
