#pragma once

#include <optional>

#include "daemon/cluster/interconnect.h"
#include "daemon/keys/cluster_key.h"
#include "daemon/runtime/event_loop.h"

namespace huddle::daemon {

/// The ZeroMQ sockets that carry control messages: one ROUTER that receives from every peer, and a
/// DEALER for sending to each.
class ZmqControl {
 public:
  ZmqControl(EventLoop& loop, const std::optional<ClusterKey>& key, Interconnect::Owner& owner);
  /// Waits a moment for messages that are still on their way out.
  ~ZmqControl();

  /// `listener` must be bound to `endpoint`.
  void accept_from(Descriptor listener, const Endpoint& endpoint);
  /// See Interconnect. The channel must not outlive this object.
  std::unique_ptr<ControlChannel> connect(const std::vector<Endpoint>& endpoints,
                                          ControlChannel::Events events);

 private:
  struct Sockets;

  EventLoop& loop_;
  std::unique_ptr<Sockets> sockets_;
};

}  // namespace huddle::daemon
