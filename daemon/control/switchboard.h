#pragma once

#include <optional>

#include "daemon/control/planes.h"
#include "daemon/keys/cluster_key.h"
#include "daemon/loop/event_loop.h"

namespace huddle::daemon {

/// The ZeroMQ sockets of the control plane: one ROUTER that hears every peer, and a DEALER for
/// speaking to each.
class Switchboard {
 public:
  /// `listener` is bound to `endpoint`.
  Switchboard(EventLoop& loop, shm::Descriptor listener, const Endpoint& endpoint,
              const std::optional<ClusterKey>& key, Planes::Owner& owner);
  /// Waits a moment for messages that are still on their way out.
  ~Switchboard();

  /// As in Planes. The line must not outlive the switchboard.
  std::unique_ptr<Line> connect(const Endpoint& endpoint, std::function<void()> on_hang_up);

 private:
  struct Sockets;

  EventLoop& loop_;
  std::unique_ptr<Sockets> sockets_;
};

}  // namespace huddle::daemon
