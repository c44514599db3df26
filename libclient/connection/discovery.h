#pragma once

#include <memory>
#include <string>

#include "libclient/connection/connection.h"

namespace huddle::client {

struct Discovery {
  /// A connection whose Hello has been answered. Null only if no daemon runs and `may_start` is
  /// false.
  std::shared_ptr<Connection> connection;
  /// The fingerprint of the cluster key that HUDDLE_CONFIG names, in hex. Empty if it names none.
  std::string wanted_key;
};

/// Connects to HUDDLE_SOCKET if that is set. Otherwise it uses the system service, if that runs and
/// has the wanted key. Otherwise it uses this job's private daemon, and starts it if necessary.
/// See connect_to_private_daemon for `rendezvous`.
Discovery connect_to_daemon(const std::string& rendezvous, Time deadline, bool may_start = true);

}  // namespace huddle::client
