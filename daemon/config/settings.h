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
  /// If a default port is taken, the daemon picks a free one for peers, or turns metrics off. If a
  /// port that the user asked for is taken, it does not start.
  struct Port {
    Endpoint endpoint;
    bool is_default = false;
  };

  /// The parts of a Quota that one table of the configuration sets.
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
  /// If empty, the daemon starts to listen only when a group spans nodes.
  std::optional<Port> listen = Port{{"127.0.0.1", 29600}, true};
  /// For a private daemon: the address that it is limited to, and its port unless that is 0.
  std::optional<Endpoint> listen_on_demand;
  std::optional<Port> metrics = Port{{"127.0.0.1", 29602}, true};
  log::Level log_level = log::Level::kInfo;
  /// Rules for choosing algorithms, which are tried before the built-in table.
  std::vector<shm::Rule> rules;
  Timeouts timeouts;
  /// How long the daemon waits for calls in flight when it is told to stop.
  std::chrono::milliseconds stop_timeout{5000};
  /// The path of the key file, or empty for no encryption.
  std::string cluster_key;
  TransportChoice transport = TransportChoice::kAuto;
  /// Empty to have as many as the load warrants.
  std::optional<unsigned> io_threads;
  QuotaTable everyone;
  std::map<uid_t, User> users;
  /// A warning for each configured user that this machine does not know. These are not errors,
  /// because a deleted account must not keep the daemon from starting.
  std::vector<std::string> unknown_users;
  /// A private daemon is started by libhuddle for one job, and exits when it has no clients.
  bool is_private = false;
  /// The daemon belongs to one job of `huddle run`, which is its parent and tells it when to stop.
  bool is_supervised = false;
};

/// The configured quotas with the defaults filled in. Some defaults depend on the machine.
Quotas quotas_of(const Settings& settings);

/// The configuration keys that have changed but take effect only after a restart.
std::vector<std::string_view> needing_restart(const Settings& running, const Settings& wanted);

}  // namespace huddle::daemon
