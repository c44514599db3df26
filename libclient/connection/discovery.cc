#include "libclient/connection/discovery.h"

#include <pwd.h>

#include <array>
#include <climits>
#include <cstdlib>

#include "base/machine.h"
#include "libclient/connection/daemon_program.h"
#include "libclient/connection/private_daemon.h"
#include "libclient/process/environment.h"

namespace huddle::client {
namespace {

bool is_trusted(uid_t uid) {
  if (uid == 0 || uid == geteuid()) return true;
  passwd entry{};
  passwd* service = nullptr;
  std::array<char, 4096> strings{};
  getpwnam_r("huddle", &entry, strings.data(), strings.size(), &service);
  return service != nullptr && service->pw_uid == uid;
}

/// Sends Hello to a daemon that the user did not name. Its owner is checked first, because the
/// daemon will be given access to this process's memory.
void greet_if_trusted(Connection& connection, Time deadline) {
  if (const uid_t uid = connection.daemon_uid(); !is_trusted(uid)) {
    throw StatusError(
        HUDDLE_ERROR_DAEMON_LOST,
        concat(connection.describe(), " runs as uid ", uid,
               ", which is not you, root or huddle. To trust it, name it in HUDDLE_SOCKET"));
  }
  connection.request_welcome(shm::Hello{}, deadline);
}

Configuration read_configuration(Time deadline) {
  const std::string named = named_configuration();
  if (named.empty()) return {};
  std::array<char, PATH_MAX> real{};
  if (realpath(named.c_str(), real.data()) == nullptr) {
    const int code = errno;
    throw StatusError(HUDDLE_ERROR_ARGUMENT,
                      system_error("HUDDLE_CONFIG names " + quote(named), code).message);
  }
  const std::string path = real.data();
  const std::string no_key = Token().hex();
  // Only huddled can parse the file. Take its last line, as the dynamic linker may print first.
  const auto [has_succeeded, output] =
      run_huddled({"--config", path, "--print-key-fingerprint"}, deadline);
  const std::string key = output.substr(output.rfind('\n') + 1);
  if (!has_succeeded || key.size() != no_key.size()) {
    throw StatusError(HUDDLE_ERROR_DAEMON_LOST, "huddled cannot use HUDDLE_CONFIG: " + output);
  }
  return {path, contents_of(path), key == no_key ? "" : key};
}

}  // namespace

Discovery connect_to_daemon(const std::string& rendezvous, Time deadline, bool may_start) {
  // A healthy daemon answers in milliseconds, however long the join may take.
  const Time now = Clock::now();
  deadline = std::clamp(deadline, now + std::chrono::seconds(2), now + std::chrono::seconds(30));
  const Configuration configuration = read_configuration(deadline);
  const std::string& key = configuration.key;
  const TransportChoice transport = named_transport().value_or(TransportChoice::kAuto);

  if (const std::string path = named_socket(); !path.empty()) {
    auto connection = Connection::open(path, deadline);
    if (!connection) {
      throw StatusError(HUDDLE_ERROR_DAEMON_LOST,
                        concat("no daemon listens at ", path, ", which HUDDLE_SOCKET names"));
    }
    connection->request_welcome(shm::Hello{}, deadline);
    return {connection, key};
  }
  if (auto service = Connection::open(std::string(shm::kServiceSocket), deadline)) {
    greet_if_trusted(*service, deadline);
    const shm::NodeInfo& node = service->node();
    if ((key.empty() || key == node.cluster.hex()) && node.suits(transport)) return {service, key};
  }
  return {connect_to_private_daemon(configuration, rendezvous, deadline, may_start), key};
}

}  // namespace huddle::client
