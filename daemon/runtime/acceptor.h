#pragma once

#include <functional>

#include "daemon/runtime/event_loop.h"

namespace huddle::daemon {

/// Accepts connections on a listening socket, as non-blocking descriptors.
class Acceptor {
 public:
  using Handler = std::function<void(Descriptor)>;

  /// When the process is out of descriptors, a spare one is used to accept each connection and pass
  /// it to `refuse`, which must close it before returning.
  Acceptor(EventLoop& loop, Descriptor listener, Handler accept, Handler refuse);

 private:
  void on_ready();
  Descriptor take() const;

  Descriptor listener_;
  Descriptor spare_;
  Handler accept_;
  Handler refuse_;
  Watch watch_;
  Timer resume_;
};

}  // namespace huddle::daemon
