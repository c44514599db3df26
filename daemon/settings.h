#pragma once

#include <optional>
#include <string>

#include "daemon/transport/endpoint.h"
#include "shm/messages.h"

namespace huddle::daemon {

struct Settings {
  /// A default may give way when its port is taken. What the user asked for may not.
  struct Port {
    Endpoint endpoint;
    bool is_default = false;
  };

  std::string socket{shm::kServiceSocket};
  /// Nothing: listen only once a group spans nodes.
  std::optional<Port> listen = Port{{"127.0.0.1", 29600}, true};
  std::optional<Port> metrics = Port{{"127.0.0.1", 29602}, true};
  /// They come before the built-in table.
  std::vector<shm::Rule> rules;
  /// Started by libhuddle for one user, and exits when it has no clients.
  bool is_private = false;
};

}  // namespace huddle::daemon
