#pragma once

#include "daemon/runtime/event_loop.h"

namespace huddle::daemon {

/// The daemon's side of systemd's protocols. It does nothing where systemd has not asked for them.
class Systemd {
 public:
  /// The listening socket that systemd has passed, if any.
  static Descriptor take_socket();

  /// `is_enabled` is false for a private daemon. It inherits the environment of a job, and if that
  /// job is a systemd service, the notification socket in it is the job's.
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
