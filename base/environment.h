// The environment variables that both libhuddle and the `huddle` command read, and must read alike.
// Each function returns an empty string if its variable is unset.
#pragma once

#include <cstdlib>
#include <string>

namespace huddle {

inline std::string environment_variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

/// The daemon's socket, where the user has chosen one.
inline std::string named_socket() { return environment_variable("HUDDLE_SOCKET"); }

/// The configuration file for the daemons that are started on a job's behalf.
inline std::string named_configuration() { return environment_variable("HUDDLE_CONFIG"); }

/// The network interfaces that a daemon is to announce, separated by commas.
inline std::string named_interfaces() {
  const std::string own = environment_variable("HUDDLE_IFNAME");
  return own.empty() ? environment_variable("GLOO_SOCKET_IFNAME") : own;
}

}  // namespace huddle
