#include "daemon/clients/listeners.h"

#include <sys/socket.h>
#include <sys/stat.h>

#include <filesystem>

#include "shm/messages/daemon_socket.h"

namespace huddle::daemon {
namespace {

Descriptor unix_socket() {
  return {::socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0), "cannot open a socket"};
}

bool has_listener(const std::string& path) {
  const UnixAddress address(path);
  return ::connect(unix_socket().get(), address.get(), address.size()) == 0 || errno == EAGAIN;
}

std::string directory_of(const std::string& path) { return path.substr(0, path.rfind('/')); }

void make_room_at(const std::string& path) {
  if (struct stat old{}; lstat(path.c_str(), &old) == 0) {
    if (!S_ISSOCK(old.st_mode)) {
      throw StatusError(HUDDLE_ERROR_ARGUMENT, path + " exists, and is not a socket");
    }
    if (has_listener(path)) {
      throw StatusError(HUDDLE_ERROR_ARGUMENT, "another daemon listens at " + path);
    }
    unlink(path.c_str());
  } else if (path == shm::kServiceSocket) {
    mkdir(directory_of(path).c_str(), 0755);
  }
}

/// Each job that is killed together with its daemon leaves a socket behind.
void remove_dead_sockets(const std::string& directory) {
  for (const auto& entry : std::filesystem::directory_iterator(directory)) {
    if (entry.is_socket() && !has_listener(entry.path())) unlink(entry.path().c_str());
  }
}

}  // namespace

Descriptor listen_at(const std::string& path) {
  const UnixAddress address(path);
  const bool is_file = !UnixAddress::is_abstract(path);
  if (is_file) make_room_at(path);
  Descriptor socket = unix_socket();
  // Anyone who can reach the directory may connect. Their credentials tell users apart.
  if (::bind(socket.get(), address.get(), address.size()) != 0 ||
      ::listen(socket.get(), SOMAXCONN) != 0 || (is_file && chmod(path.c_str(), 0666) != 0)) {
    const int code = errno;
    throw system_error("cannot listen at " + path + " (--socket)", code);
  }
  return socket;
}

Descriptor SocketAlias::listen(const std::string& private_socket) {
  const std::string path = shm::alias_of(private_socket);
  const std::string directory = directory_of(path);
  mkdir(directory.c_str(), 0700);
  if (struct stat found{};
      lstat(directory.c_str(), &found) != 0 || !shm::is_private_directory(found)) {
    return {};
  }
  try {
    remove_dead_sockets(directory);
    Descriptor listener = listen_at(path);
    path_ = path;
    return listener;
  } catch (const std::exception&) {
    return {};
  }
}

SocketAlias::~SocketAlias() {
  if (path_.empty()) return;
  unlink(path_.c_str());
  // This fails, as it should, while another private daemon has its socket there.
  rmdir(directory_of(path_).c_str());
}

}  // namespace huddle::daemon
