#pragma once

#include <functional>
#include <list>
#include <optional>
#include <string>

#include "daemon/clients/client.h"
#include "daemon/runtime/acceptor.h"

namespace huddle::daemon {

/// The Unix socket, and everyone connected to it.
class Clients {
 public:
  /// Takes a `listener` that outlives the daemon, or else listens at `path`, in place of a socket
  /// that a dead daemon left. `on_change` follows each arrival and departure.
  Clients(EventLoop& loop, Cluster& cluster, Groups& groups, Inspector& inspector,
          Accounts& accounts, Descriptor listener, std::string path,
          std::function<void()> on_change);
  Clients(const Clients&) = delete;
  ~Clients() { stop_listening(); }

  const std::string& path() const { return path_; }
  void stop_listening();
  /// Since when there have been none but onlookers. kNever while anyone is connected.
  Time idle_since() const { return clients_.empty() ? last_used_ : kNever; }

 private:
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
  std::optional<Acceptor> acceptor_;
  std::list<std::optional<Client>> clients_;
};

}  // namespace huddle::daemon
