#pragma once

#include <optional>

#include "daemon/clients/clients.h"
#include "daemon/control/socket_planes.h"
#include "daemon/settings.h"

namespace huddle::daemon {

/// Puts the parts together, and runs the loop.
class Daemon {
 public:
  /// When this returns, clients can connect. The process must have no other thread yet.
  Daemon(const Settings& settings, const std::optional<ClusterKey>& key, Accounts& accounts);

  /// Until SIGTERM or SIGINT, or until a private daemon has been idle for a while.
  void run();

 private:
  std::string listen(const std::optional<Settings::Port>& port);
  std::string serve_metrics(const std::optional<Settings::Port>& port);
  void stop();
  /// Turns the loop until the condition holds, for a second at most.
  void wind_down(const std::function<bool()>& is_over);

  EventLoop loop_;
  shm::Descriptor signals_;
  Watch signal_watch_;
  Timer idle_;
  bool stopping_ = false;

  /// Rung by the workers' thread for long jobs.
  shm::Descriptor job_done_;
  Watch job_watch_;

  metrics::Metrics metrics_;
  ScratchPool scratch_;
  Workers workers_;
  const Identity identity_;
  SocketPlanes planes_;
  Cluster cluster_;
  cuda::Agents gpus_;
  const Services services_;
  std::optional<Groups> groups_;
  std::optional<Clients> clients_;
};

}  // namespace huddle::daemon
