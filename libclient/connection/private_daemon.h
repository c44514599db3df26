// Finding and starting the private daemon of this process's job.
//
// A private daemon inherits the container, the cgroup, the limits and the priority of the rank that
// starts it, and is killed or suspended with that rank's job. So its socket is named after all that
// tells one job from another. The name is in Linux's abstract namespace, which needs no directory.
#pragma once

#include <memory>
#include <string>

#include "libclient/connection/connection.h"

namespace huddle::client {

/// The file that HUDDLE_CONFIG names. All fields are empty if that is not set.
struct Configuration {
  /// The path is absolute, so that ranks in different directories share a daemon.
  std::string path;
  std::string text;
  /// The fingerprint of the cluster key that it names, in hex. Empty if it names none.
  std::string key;
};

/// Returns a connection whose Hello has been answered. It is null only if no daemon runs and
/// `may_start` is false.
///
/// `rendezvous` says where the group is joining, and under which name if the job has no identity.
/// Two jobs that run at once cannot have that in common. It counts only for a process's first
/// group: while the process is in any group, it keeps that group's daemon.
std::shared_ptr<Connection> connect_to_private_daemon(const Configuration& configuration,
                                                      const std::string& rendezvous, Time deadline,
                                                      bool may_start);

}  // namespace huddle::client
