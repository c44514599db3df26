// Every algorithm. Each adds one node's steps to a plan, and states its cost where it is defined:
// for P nodes, and S bytes in one rank's larger buffer. Steps are counted along the longest path
// through all the nodes' rounds that use the network.
#pragma once

#include "daemon/algorithms/blocks.h"
#include "daemon/algorithms/local_phase.h"
#include "daemon/algorithms/plan_params.h"
#include "daemon/algorithms/topology.h"

namespace huddle::daemon {

inline Position position_of(const PlanParams& params) {
  return {static_cast<int>(params.node), params.placement.nodes()};
}

// For two nodes or more.
void ring_allreduce(PlanBuilder& plan, const PlanParams& params);
void ring_chunked_allreduce(PlanBuilder& plan, const PlanParams& params);
void recursive_doubling_allreduce(PlanBuilder& plan, const PlanParams& params);
void bcube_allreduce(PlanBuilder& plan, const PlanParams& params, int base);
void tree_reduce(PlanBuilder& plan, const PlanParams& params);
void chain_reduce(PlanBuilder& plan, const PlanParams& params);
void bruck_allgather(PlanBuilder& plan, const PlanParams& params);
void ring_reduce_scatter(PlanBuilder& plan, const PlanParams& params);
void direct_reduce_scatter(PlanBuilder& plan, const PlanParams& params);

// For any number. On one node they are a single pass over the ranks' buffers.
void tree_broadcast(PlanBuilder& plan, const PlanParams& params);
void chain_broadcast(PlanBuilder& plan, const PlanParams& params);
void ring_allgather(PlanBuilder& plan, const PlanParams& params);
void direct_gather(PlanBuilder& plan, const PlanParams& params);
void direct_scatter(PlanBuilder& plan, const PlanParams& params);
void direct_alltoall(PlanBuilder& plan, const PlanParams& params);
void dissemination_barrier(PlanBuilder& plan, const PlanParams& params);

// That pass, for the reductions.
void local_reduce(PlanBuilder& plan, const PlanParams& params);
void local_reduce_scatter(PlanBuilder& plan, const PlanParams& params);

}  // namespace huddle::daemon
