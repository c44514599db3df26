#pragma once

#include "daemon/runtime/event_loop.h"

namespace huddle::daemon {

/// The daemon's side of systemd's protocols. It does nothing where systemd has not asked for them.
class Systemd {
 public:
  /// The listening socket that systemd has passed, if any.
  static Descriptor take_socket();

  /// A private daemon is not `heeded`: its environment is that of a job, which may be a service.
  Systemd(EventLoop& loop, bool is_enabled);

  /// `huddle run` reads the metrics' address from the notification. systemd ignores it.
  void tell_ready(const std::string& metrics) const {
    tell("READY=1\nX_HUDDLE_METRICS=" + metrics);
  }
  void tell_reloading() const;
  void tell_stopping() const { tell("STOPPING=1"); }

 private:
  void tell(const std::string& state) const;

  const bool is_enabled_;
  std::chrono::microseconds interval_{};
  /// On the event loop, so that a loop that is stuck gets the daemon restarted.
  Timer watchdog_;
};

}  // namespace huddle::daemon
