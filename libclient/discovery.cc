#include "libclient/discovery.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <poll.h>
#include <pwd.h>
#include <spawn.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <array>
#include <climits>
#include <cstdlib>

#include "libclient/environment.h"
#include "shm/machine.h"

namespace huddle::client {
namespace {

using shm::Clock;
using shm::concat;
using shm::Descriptor;
using shm::Error;
using shm::Time;

std::string daemon_beside_library() {
  Dl_info library{};
  std::array<char, PATH_MAX> real{};
  if (dladdr(reinterpret_cast<void*>(&connect_to_daemon), &library) == 0 ||
      realpath(library.dli_fname, real.data()) == nullptr) {
    return {};
  }
  const std::string_view path = real.data();
  return concat(path.substr(0, path.rfind('/')), "/" HUDDLE_LIB_TO_BIN "/huddled");
}

// Found at load, because the library's path may be relative and the program may change directory.
const std::string kDaemonBesideLibrary = daemon_beside_library();

bool is_trusted(uid_t uid) {
  if (uid == 0 || uid == geteuid()) return true;
  passwd entry{};
  passwd* service = nullptr;
  std::array<char, 4096> strings{};
  getpwnam_r("huddle", &entry, strings.data(), strings.size(), &service);
  return service != nullptr && service->pw_uid == uid;
}

/// For a daemon that the user did not name. It will be handed this process's memory.
void greet_if_trusted(Connection& connection, Time deadline) {
  if (const uid_t uid = connection.daemon_uid(); !is_trusted(uid)) {
    throw Error(
        HUDDLE_ERROR_DAEMON_LOST,
        concat(connection.describe(), " runs as uid ", uid,
               ", which is not you, root or huddle. To trust it, name it in HUDDLE_SOCKET"));
  }
  connection.introduce(shm::Hello{}, deadline);
}

std::string private_directory() {
  constexpr std::size_t kLongestThatFits = 60;
  std::string base = temporary_directory();
  if (!base.starts_with('/') || base.size() > kLongestThatFits || access(base.c_str(), W_OK) != 0) {
    base = "/tmp";
  }
  return concat(base, "/huddle-", geteuid());
}

/// As an absolute path, so that ranks in different directories share a daemon.
std::string private_configuration() {
  const std::string named = named_configuration();
  std::array<char, PATH_MAX> real{};
  if (!named.empty() && realpath(named.c_str(), real.data()) == nullptr) {
    const int code = errno;
    throw Error(HUDDLE_ERROR_ARGUMENT,
                shm::system_error("HUDDLE_CONFIG names " + shm::quote(named), code).message);
  }
  return real.data();
}

/// Holds the lock under which private daemons are started.
class StartLock {
 public:
  StartLock(const std::string& path, Time deadline) {
    // The last daemon to exit removes the directory, so it may vanish at any step.
    for (shm::Backoff backoff; !try_lock(path);) {
      if (!backoff.pause(deadline)) {
        throw Error(HUDDLE_ERROR_DAEMON_LOST,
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
      throw shm::system_error("cannot create " + path);
    }
    directory_.reset(::open(path.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
    if (!directory_ && errno == ENOENT) return false;
    struct stat found {};
    if (!directory_ || fstat(directory_.get(), &found) != 0 || found.st_uid != geteuid() ||
        (found.st_mode & 077) != 0) {
      throw Error(HUDDLE_ERROR_SYSTEM, concat(path, " is not a directory that only you can use. ",
                                              "Remove it, or set TMPDIR to another place"));
    }
    return flock(directory_.get(), LOCK_EX | LOCK_NB) == 0;
  }

  Descriptor directory_;
};

/// Runs `huddled --private`, which returns once its detached copy listens. Returns what it printed,
/// which is nothing if all went well.
std::string start_daemon(std::string socket, std::string configuration, Time deadline) {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) throw shm::system_error("cannot start huddled");
  const Descriptor output(ends[0]);
  Descriptor child_end(ends[1]);

  const bool beside = access(kDaemonBesideLibrary.c_str(), X_OK) == 0;
  std::string program = beside ? kDaemonBesideLibrary : "huddled";
  std::string mode = "--private";
  std::string flag = "--socket";
  std::string configured = "--config";
  const std::array<char*, 7> arguments{program.data(),
                                       mode.data(),
                                       flag.data(),
                                       socket.data(),
                                       configuration.empty() ? nullptr : configured.data(),
                                       configuration.data()};
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, child_end.get(), STDERR_FILENO);
  pid_t child = 0;
  const int code =
      posix_spawnp(&child, program.c_str(), &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (code == ENOENT) {
    throw Error(HUDDLE_ERROR_DAEMON_LOST,
                concat("no daemon is running, and huddled is neither at ", kDaemonBesideLibrary,
                       " nor on PATH. Install it, or set HUDDLE_SOCKET"));
  }
  if (code != 0) throw shm::system_error("cannot start " + program, code);
  child_end.reset();

  std::string printed;
  std::array<char, 512> buffer{};
  while (shm::await(output.get(), POLLIN, deadline)) {
    const ssize_t bytes = ::read(output.get(), buffer.data(), buffer.size());
    if (bytes <= 0) break;
    printed.append(buffer.data(), static_cast<std::size_t>(bytes));
  }
  const int options = Clock::now() < deadline ? 0 : WNOHANG;
  while (waitpid(child, nullptr, options) < 0 && errno == EINTR) {
  }
  while (printed.ends_with('\n')) printed.pop_back();
  return printed;
}

std::shared_ptr<Connection> connect_to_private_daemon(Time deadline) {
  const std::string directory = private_directory();
  const std::string configuration = private_configuration();
  const std::string socket =
      concat(directory, "/", shm::kClientProtocol, "-",
             shm::fingerprint(shm::network_identity() + scheduler_job() + configuration), ".sock");
  // An idle daemon may exit at any moment, even with our connection in its backlog.
  constexpr int kAttempts = 3;
  for (int attempt = 1;; ++attempt) {
    try {
      const StartLock lock(directory, deadline);
      auto connection = Connection::open(socket, deadline);
      if (!connection) {
        const std::string printed = start_daemon(socket, configuration, deadline);
        connection = Connection::open(socket, deadline);
        if (!connection) throw Error(HUDDLE_ERROR_DAEMON_LOST, "huddled did not start: " + printed);
      }
      greet_if_trusted(*connection, deadline);
      return connection;
    } catch (const Error& error) {
      if (error.status != HUDDLE_ERROR_DAEMON_LOST || attempt == kAttempts) throw;
    }
  }
}

}  // namespace

std::shared_ptr<Connection> connect_to_daemon(Time deadline) {
  // A healthy daemon answers in milliseconds, however long the join may take.
  const Time now = Clock::now();
  deadline = std::clamp(deadline, now + std::chrono::seconds(2), now + std::chrono::seconds(30));

  if (const std::string path = named_socket(); !path.empty()) {
    auto connection = Connection::open(path, deadline);
    if (!connection) {
      throw Error(HUDDLE_ERROR_DAEMON_LOST,
                  concat("no daemon listens at ", path, ", which HUDDLE_SOCKET names"));
    }
    connection->introduce(shm::Hello{}, deadline);
    return connection;
  }
  if (auto connection = Connection::open(std::string(shm::kServiceSocket), deadline)) {
    greet_if_trusted(*connection, deadline);
    return connection;
  }
  return connect_to_private_daemon(deadline);
}

}  // namespace huddle::client
