// Turns a Run request into CUDA copies and kernel launches.
#pragma once

#include <vector>

#include "daemon/cuda/helper/handle_table.h"

namespace huddle::daemon::cuda {

/// An event that was recorded behind some work on one GPU.
struct RecordedEvent {
  HelperDevice* gpu;
  gpu::Owned<gpu::Event> event;
};

/// Queues a step on the GPUs that hold its buffers. The step has ended when all of the returned
/// events have happened. If this throws, part of the step may already be running.
std::vector<RecordedEvent> start_step(HandleTable& handles, const Run& step);

}  // namespace huddle::daemon::cuda
