#pragma once

#include <vector>

#include "daemon/cuda/helper/handle_table.h"

namespace huddle::daemon::cuda {

/// Follows some work on one GPU.
struct RecordedEvent {
  HelperDevice* gpu;
  gpu::Owned<gpu::Event> event;
};

/// Queues a step on the GPUs that hold its buffers. It has ended when all the marks have happened.
/// If this throws, part of it may be under way.
std::vector<RecordedEvent> start_step(HandleTable& handles, const Run& step);

}  // namespace huddle::daemon::cuda
