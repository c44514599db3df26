#pragma once

#include <functional>
#include <list>
#include <optional>
#include <string>

#include "daemon/clients/client.h"
#include "daemon/clients/listeners.h"
#include "daemon/runtime/acceptor.h"

namespace huddle::daemon {

/// The daemon's Unix socket, and all clients that are connected to it.
class Clients {
 public:
  /// Uses `listener` if systemd has passed one. Otherwise it listens at `path`. `on_change` is
  /// called after each client comes or goes.
  Clients(EventLoop& loop, Cluster& cluster, Groups& groups, Inspector& inspector,
          Accounts& accounts, Descriptor listener, std::string path,
          std::function<void()> on_change);
  Clients(const Clients&) = delete;
  ~Clients() { stop_listening(); }

  const std::string& path() const { return path_; }
  void stop_listening();
  /// When the last client left, not counting status queries. It is kNever while any client is
  /// connected.
  Time idle_since() const { return clients_.empty() ? last_used_ : kNever; }

 private:
  void accept_from(Descriptor listener);
  void accept(Descriptor socket);

  EventLoop& loop_;
  Cluster& cluster_;
  Groups& groups_;
  Inspector& inspector_;
  Accounts& accounts_;
  const bool owns_path_;
  const std::string path_;
  std::function<void()> on_change_;
  Time last_used_ = Clock::now();
  std::list<Acceptor> acceptors_;
  std::optional<SocketAlias> alias_;
  std::list<std::optional<Client>> clients_;
};

}  // namespace huddle::daemon
