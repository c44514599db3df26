#pragma once

#include <memory>

#include "daemon/status/inspector.h"

namespace huddle::daemon {

/// Has the event loop describe the daemon whenever the metrics exporter's threads ask. So a scrape
/// shows that very moment, and nothing is done while nobody scrapes.
class Scrapes {
 public:
  Scrapes(EventLoop& loop, const Inspector& inspector, metrics::Metrics& metrics);
  Scrapes(const Scrapes&) = delete;

 private:
  /// What the event loop shares with the exporter, which outlives the daemon and keeps this alive.
  struct Handoff;

  void answer();

  const Inspector& inspector_;
  const std::shared_ptr<Handoff> handoff_;
  Watch watch_;
  Timer due_;
  Time next_allowed_;
};

}  // namespace huddle::daemon
