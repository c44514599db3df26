#pragma once

#include <optional>

#include "daemon/cluster/fabric.h"
#include "daemon/keys/cluster_key.h"
#include "daemon/runtime/event_loop.h"

namespace huddle::daemon {

/// The ZeroMQ sockets of the control plane: one ROUTER that hears every peer, and a DEALER for
/// speaking to each.
class Switchboard {
 public:
  Switchboard(EventLoop& loop, const std::optional<ClusterKey>& key, Planes::Owner& owner);
  /// Waits a moment for messages that are still on their way out.
  ~Switchboard();

  /// `listener` is bound to `endpoint`.
  void accept_from(Descriptor listener, const Endpoint& endpoint);
  /// As in Planes. The line must not outlive the switchboard.
  std::unique_ptr<Line> connect(const Endpoint& endpoint, std::function<void()> on_hang_up);

 private:
  struct Sockets;

  EventLoop& loop_;
  std::unique_ptr<Sockets> sockets_;
};

}  // namespace huddle::daemon
