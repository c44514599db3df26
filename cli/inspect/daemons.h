// Finds the daemons of this machine, and asks them about themselves.
#pragma once

#include <string>
#include <vector>

#include "shm/messages/daemon_socket.h"
#include "shm/messages/status.h"

namespace huddle::cli {

/// A connection to a daemon, which sends Hello when it opens. Its functions throw StatusError.
class DaemonClient {
 public:
  explicit DaemonClient(const std::string& socket);

  shm::Reply ask(const shm::Request& request, Duration timeout);
  /// Fetches the daemon's status. Call it at most once on each connection.
  shm::DaemonStatus inspect(bool for_trace);

 private:
  shm::DaemonSocket socket_;
};

struct DaemonReport {
  std::string socket;
  shm::DaemonStatus status;
  /// Why there is no status, or empty.
  std::string error;
};

/// Asks the daemon at `named`, or else at HUDDLE_SOCKET. With neither, it asks the service, this
/// user's private daemons and those of this user's `huddle run`.
std::vector<DaemonReport> query_daemons(const std::string& named, bool for_trace);

/// Prints an error for each daemon that gave no status, or if there are none. Returns the exit
/// code.
int print_daemon_errors(const std::vector<DaemonReport>& reports);

}  // namespace huddle::cli
