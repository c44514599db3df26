#pragma once

#include "daemon/control/network.h"
#include "daemon/cuda/agent.h"
#include "daemon/engine/scratch.h"
#include "daemon/engine/workers.h"
#include "daemon/loop/event_loop.h"
#include "daemon/patience.h"
#include "metrics/metrics.h"

namespace huddle::daemon {

/// What all of a daemon's groups share.
struct Services {
  const Identity& identity;
  EventLoop& loop;
  Network& network;
  Workers& workers;
  ScratchPool& scratch;
  metrics::Metrics& metrics;
  cuda::Agents& gpus;
  Patience patience;
};

}  // namespace huddle::daemon
