#pragma once

#include <map>
#include <optional>
#include <string>

#include "daemon/net/endpoint.h"
#include "daemon/runtime/log.h"
#include "daemon/runtime/timeouts.h"
#include "daemon/sharing/account.h"
#include "shm/messages/messages.h"

namespace huddle::daemon {

struct Settings {
  /// A default may give way when its port is taken. What the user asked for may not.
  struct Port {
    Endpoint endpoint;
    bool is_default = false;
  };

  /// What a table of the configuration gives, of an Quota.
  struct QuotaTable {
    std::array<std::optional<std::uint64_t>, kResourceNames.size()> quotas;
    std::optional<std::uint32_t> weight;
  };
  struct User {
    /// As the configuration spells it.
    std::string name;
    QuotaTable quota_table;
  };

  std::string socket{shm::kServiceSocket};
  /// Nothing: listen only once a group spans nodes.
  std::optional<Port> listen = Port{{"127.0.0.1", 29600}, true};
  /// For a private daemon: the address that its configuration limits it to.
  std::optional<Endpoint> listen_on_demand;
  std::optional<Port> metrics = Port{{"127.0.0.1", 29602}, true};
  log::Level log_level = log::Level::kInfo;
  /// They come before the built-in table.
  std::vector<shm::Rule> rules;
  Timeouts timeouts;
  /// How long a stop waits for calls in flight.
  std::chrono::milliseconds stop_timeout{5000};
  /// A path, or empty.
  std::string cluster_key;
  QuotaTable everyone;
  std::map<uid_t, User> users;
  /// What was said of each user that the machine does not know. An account that has been deleted
  /// must not keep the daemon from starting.
  std::vector<std::string> unknown_users;
  /// Started by libhuddle for one user, and exits when it has no clients.
  bool is_private = false;
};

/// With the defaults, some of which depend on the machine.
Quotas quotas_of(const Settings& settings);

/// The keys that differ, among those that a running daemon cannot change.
std::vector<std::string_view> needing_restart(const Settings& running, const Settings& wanted);

}  // namespace huddle::daemon
