#pragma once

#include <memory>

#include "daemon/status/inspector.h"

namespace huddle::daemon {

/// Has the event loop describe the daemon when the exporter's threads ask. So a scrape shows that
/// very moment, and with no scrape nothing is done.
class Scrapes {
 public:
  Scrapes(EventLoop& loop, const Inspector& inspector, metrics::Metrics& metrics);
  Scrapes(const Scrapes&) = delete;

 private:
  /// The exporter outlives the daemon, and keeps this.
  struct Handoff;

  void answer();

  const Inspector& inspector_;
  const std::shared_ptr<Handoff> handoff_;
  Watch watch_;
  Timer due_;
  Time next_allowed_;
};

}  // namespace huddle::daemon
