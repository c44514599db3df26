// The Unix sockets at which the daemon listens for clients.
#pragma once

#include <string>

#include "base/descriptor.h"

namespace huddle::daemon {

/// Replaces a socket that a dead daemon has left at the path. Throws if a live one listens there.
Descriptor listen_at(const std::string& path);

/// A private daemon's socket in the file system. See shm::alias_of. Ranks never use it, so the
/// daemon does without it if TMPDIR is read-only or is cleaned.
class SocketAlias {
 public:
  SocketAlias() = default;
  SocketAlias(const SocketAlias&) = delete;
  ~SocketAlias();

  /// The result is empty if the file cannot be made.
  Descriptor listen(const std::string& private_socket);

 private:
  std::string path_;
};

}  // namespace huddle::daemon
