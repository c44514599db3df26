#pragma once

#include <memory>
#include <string>

#include "libclient/connection/connection.h"

namespace huddle::client {

struct Discovery {
  /// The daemon has answered Hello. Null only if none runs and none may be started.
  std::shared_ptr<Connection> connection;
  /// The fingerprint of the cluster key that HUDDLE_CONFIG names, in hex. Empty if it names none.
  std::string wanted_key;
};

/// Connects to HUDDLE_SOCKET, else to the system service unless that lacks the wanted key, else to
/// this user's private daemon, which it starts if need be.
Discovery connect_to_daemon(Time deadline, bool may_start = true);

}  // namespace huddle::client
