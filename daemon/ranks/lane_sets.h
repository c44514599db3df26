#pragma once

#include <cstdint>
#include <vector>

#include "daemon/runtime/hardware.h"

namespace huddle::daemon {

/// Groups a node's ranks into the lane's tree of sets, and returns it in the form of
/// shm::ControlSegmentSize::lane_parents. That is empty if they are too few to need one.
///
/// The ranks that share a cache are summed up first, then those of a NUMA node, and then those of a
/// socket. So one header for each call leaves each of those, however many ranks it has.
std::vector<std::uint32_t> make_lane_sets(const std::vector<Hardware::Location>& ranks);

}  // namespace huddle::daemon
