// Allreduce of `count` elements, S bytes, over P nodes. A step is a round that uses the network.
#pragma once

#include <huddle/types.h>

#include "daemon/algorithms/seats.h"
#include "daemon/algorithms/topology.h"

namespace huddle::daemon {

/// Any algorithm but auto, and any P. On one node it is a single pass over the ranks' buffers.
void allreduce(PlanBuilder& plan, huddle_algorithm algorithm, Position position, const Seats& seats,
               std::uint64_t count);

/// What auto means, for a whole call of `bytes`.
huddle_algorithm choose_allreduce(std::uint64_t bytes, int nodes);

/// 2(P-1) steps; each node sends 2S(P-1)/P.
void ring_chunked(PlanBuilder& plan, Position position, const Seats& seats, std::uint64_t count);

/// log2 P steps, rounded down, and 2 more unless P is a power of two; a node sends at most S in
/// each.
void recursive_doubling(PlanBuilder& plan, Position position, const Seats& seats,
                        std::uint64_t count);

}  // namespace huddle::daemon
