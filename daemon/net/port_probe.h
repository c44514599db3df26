#pragma once

#include <functional>
#include <optional>

#include "daemon/net/endpoint.h"
#include "daemon/runtime/event_loop.h"

namespace huddle::daemon {

/// Finds out whether a port refuses connections. It tries a few times in quick succession, because
/// a dying process closes its sockets one by one.
class PortProbe {
 public:
  /// `on_refusal` is called at most once, from the loop.
  PortProbe(EventLoop& loop, Endpoint endpoint, std::function<void()> on_refusal);

 private:
  void connect();
  void on_outcome(int code);

  EventLoop& loop_;
  const Endpoint endpoint_;
  const std::function<void()> on_refusal_;
  int attempts_left_ = 4;
  Descriptor socket_;
  std::optional<Watch> watch_;
  Timer next_attempt_;
};

}  // namespace huddle::daemon
