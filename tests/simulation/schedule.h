// Runs one simulated job. The seed chooses its size, its calls, its faults and who runs when.
#pragma once

#include <cstdint>

#include "tests/simulation/outcome.h"

namespace huddle::simulation {

/// Runs one job of up to 5 nodes and 8 ranks, with up to 3 faults at random moments.
Outcome run_schedule(std::uint64_t seed);
/// Runs a job in which a rank fails first, and nodes then have faults while the survivors shrink
/// the group.
Outcome run_faulty_shrink(std::uint64_t seed);
/// Either of those two, on so many nodes that most news comes at second hand.
Outcome run_on_many_nodes(std::uint64_t seed);

/// Runs a job on one node, whose ranks use the real libhuddle and make most calls in the lane.
Outcome run_lane_job(std::uint64_t seed);
/// The same with so many ranks that they form sets.
Outcome run_lane_job_with_tree(std::uint64_t seed);
/// Runs a job on up to 3 nodes, whose ranks use the real libhuddle and mix sends and receives with
/// their collectives.
Outcome run_p2p_job(std::uint64_t seed);
/// See growth.h.
Outcome run_growing_job(std::uint64_t seed);

}  // namespace huddle::simulation
