#pragma once

#include <functional>

#include "daemon/runtime/event_loop.h"

namespace huddle::daemon {

/// Accepts connections on a listening socket, as non-blocking descriptors.
class Acceptor {
 public:
  using Handler = std::function<void(Descriptor)>;

  /// When the process is out of descriptors, connections go to `turn_away` instead, on one that is
  /// kept spare. It must close them before it returns.
  Acceptor(EventLoop& loop, Descriptor listener, Handler accept, Handler turn_away);

 private:
  void on_ready();
  Descriptor take() const;

  Descriptor listener_;
  Descriptor spare_;
  Handler accept_;
  Handler turn_away_;
  Watch watch_;
  Timer resume_;
};

}  // namespace huddle::daemon
