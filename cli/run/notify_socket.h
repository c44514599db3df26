#pragma once

#include <optional>
#include <string>

#include "base/clock.h"
#include "base/descriptor.h"

namespace huddle::cli {

/// The receiving end of sd_notify(3), on which one daemon says that it is ready. The daemon finds
/// it through NOTIFY_SOCKET, as it would systemd's.
class NotifySocket {
 public:
  explicit NotifySocket(const std::string& path);

  /// Waits for READY=1, and returns the address at which the daemon serves metrics, or "off".
  /// Returns nothing if the deadline passes first.
  std::optional<std::string> await_ready(Time deadline) const;

 private:
  Descriptor socket_;
};

}  // namespace huddle::cli
