#pragma once

#include <functional>
#include <memory>
#include <string_view>

#include "daemon/loop/event_loop.h"
#include "daemon/transport/endpoint.h"

namespace huddle::daemon {

/// The ZeroMQ sockets of the control plane: one ROUTER that hears every peer, and a DEALER for
/// speaking to each.
class Switchboard {
 public:
  /// Speaks to one peer. Messages wait until it has connected. It must not outlive its switchboard.
  class Line {
   public:
    virtual ~Line() = default;

    virtual void send(std::string_view message) = 0;
    /// Whether something that speaks ZeroMQ has ever answered.
    virtual bool reached() const = 0;
  };

  /// `listener` is bound to `endpoint`.
  Switchboard(EventLoop& loop, shm::Descriptor listener, const Endpoint& endpoint,
              std::function<void(std::string_view)> on_message);
  /// Waits a moment for messages that are still on their way out.
  ~Switchboard();

  /// `on_hang_up` is called if the connection drops, which may lose messages. It must not destroy
  /// the line.
  std::unique_ptr<Line> connect(const Endpoint& endpoint, std::function<void()> on_hang_up);

 private:
  struct Sockets;

  EventLoop& loop_;
  std::unique_ptr<Sockets> sockets_;
};

}  // namespace huddle::daemon
