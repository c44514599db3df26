#pragma once

#include <functional>
#include <list>
#include <optional>
#include <string>

#include "daemon/clients/client.h"
#include "daemon/loop/acceptor.h"

namespace huddle::daemon {

/// The Unix socket, and everyone connected to it.
class Clients {
 public:
  /// Replaces a socket that a dead daemon left. `on_change` follows each arrival and departure.
  Clients(EventLoop& loop, Cluster& cluster, Groups& groups, Accounts& accounts, std::string path,
          std::function<void()> on_change);
  Clients(const Clients&) = delete;
  ~Clients();

  bool empty() const { return clients_.empty(); }

 private:
  void accept(shm::Descriptor socket);

  EventLoop& loop_;
  Cluster& cluster_;
  Groups& groups_;
  Accounts& accounts_;
  const std::string path_;
  std::function<void()> on_change_;
  Acceptor acceptor_;
  std::list<std::optional<Client>> clients_;
};

}  // namespace huddle::daemon
