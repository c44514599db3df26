#include "libclient/connection/discovery.h"

#include <fcntl.h>
#include <pwd.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <array>
#include <climits>
#include <cstdlib>

#include "base/codec.h"
#include "base/machine.h"
#include "libclient/connection/daemon_program.h"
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

/// The file that HUDDLE_CONFIG names. All fields are empty if that is not set.
struct Configuration {
  /// The path is absolute, so that ranks in different directories share a daemon.
  std::string path;
  std::string text;
  /// See Discovery::wanted_key.
  std::string key;
};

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

/// Holds the lock under which private daemons are started.
class StartLock {
 public:
  StartLock(const std::string& path, Time deadline) {
    // The last daemon to exit removes the directory, so it may vanish at any step.
    for (Backoff backoff; !try_lock(path);) {
      if (!backoff.pause(deadline)) {
        throw StatusError(HUDDLE_ERROR_DAEMON_LOST,
                          concat("another process has not finished starting a daemon in ", path));
      }
    }
  }
  StartLock(const StartLock&) = delete;
  // Closing is not enough: a child forked meanwhile would share the lock.
  ~StartLock() { flock(directory_.get(), LOCK_UN); }

 private:
  bool try_lock(const std::string& path) {
    if (mkdir(path.c_str(), 0700) != 0 && errno != EEXIST) {
      throw system_error("cannot create " + path);
    }
    directory_ = open_descriptor(
        [&] { return ::open(path.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC); });
    if (!directory_ && (errno == EMFILE || errno == ENFILE)) {
      throw system_error("cannot open " + path);
    }
    if (!directory_ && errno == ENOENT) return false;
    struct stat found {};
    if (!directory_ || fstat(directory_.get(), &found) != 0 || !shm::is_private_directory(found)) {
      throw StatusError(HUDDLE_ERROR_SYSTEM,
                        concat(path, " is not a directory that only you can use. ",
                               "Remove it, or set TMPDIR to another place"));
    }
    return flock(directory_.get(), LOCK_EX | LOCK_NB) == 0;
  }

  Descriptor directory_;
};

std::shared_ptr<Connection> start_daemon(const std::string& socket,
                                         const Configuration& configuration, Time deadline) {
  std::vector<std::string> arguments{"--private", "--socket", socket};
  if (!configuration.path.empty()) {
    arguments.insert(arguments.end(), {"--config", configuration.path});
  }
  // This returns once the daemon has detached and is listening.
  const std::string output = run_huddled(std::move(arguments), deadline).output;
  if (auto connection = Connection::open(socket, deadline)) return connection;
  throw StatusError(
      HUDDLE_ERROR_DAEMON_LOST,
      "huddled did not start: " + (output.empty() ? "it ended without a word" : output));
}

std::shared_ptr<Connection> connect_to_private_daemon(const Configuration& configuration,
                                                      Time deadline, bool may_start) {
  const std::string directory = shm::private_socket_directory();
  // The socket is named after the settings, so that a rank never gets a daemon with different ones.
  const std::uint64_t settings =
      fingerprint(encode(std::array{network_identity(), scheduler_job(), named_interfaces(),
                                    configuration.path, configuration.text, configuration.key}));
  const std::string socket = concat(directory, "/", shm::kClientProtocol, "-", settings, ".sock");
  if (!may_start && access(socket.c_str(), F_OK) != 0) return nullptr;
  // An idle daemon may exit at any moment, even with our connection in its backlog.
  constexpr int kAttempts = 3;
  for (int attempt = 1;; ++attempt) {
    try {
      const StartLock lock(directory, deadline);
      auto connection = Connection::open(socket, deadline);
      if (!connection && !may_start) return nullptr;
      if (!connection) connection = start_daemon(socket, configuration, deadline);
      greet_if_trusted(*connection, deadline);
      return connection;
    } catch (const StatusError& error) {
      const bool has_time = attempt < kAttempts && Clock::now() < deadline;
      if (error.status != HUDDLE_ERROR_DAEMON_LOST || !has_time) throw;
    }
  }
}

}  // namespace

Discovery connect_to_daemon(Time deadline, bool may_start) {
  // A healthy daemon answers in milliseconds, however long the join may take.
  const Time now = Clock::now();
  deadline = std::clamp(deadline, now + std::chrono::seconds(2), now + std::chrono::seconds(30));
  const Configuration configuration = read_configuration(deadline);
  const std::string& key = configuration.key;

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
    if (key.empty() || key == service->node().cluster.hex()) return {service, key};
  }
  return {connect_to_private_daemon(configuration, deadline, may_start), key};
}

}  // namespace huddle::client
