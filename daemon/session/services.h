#pragma once

#include "daemon/cluster/network.h"
#include "daemon/cuda/helper_clients.h"
#include "daemon/datapath/workers.h"
#include "daemon/runtime/event_loop.h"
#include "daemon/runtime/hardware.h"
#include "daemon/runtime/timeouts.h"
#include "daemon/sharing/scratch.h"
#include "metrics/metrics.h"

namespace huddle::daemon {

/// The parts of the daemon that all of its groups share.
struct Services {
  const Identity& identity;
  EventLoop& loop;
  Network& network;
  const Hardware& hardware;
  Workers& workers;
  ScratchPool& scratch;
  metrics::Metrics& metrics;
  cuda::HelperClients& gpus;
  Timeouts timeouts;
  /// See Settings.
  bool is_private = false;
};

}  // namespace huddle::daemon
