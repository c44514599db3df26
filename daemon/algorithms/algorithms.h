// The collective algorithms. Each is a pure function that adds one node's steps to a plan.
// PlanParams lists the rules that it must keep, and make_plan.cc has the table that leads to it.
//
// Each algorithm states its cost where it is defined, for P nodes and S bytes in one rank's larger
// buffer. Its steps are the rounds that use the network, counted along the longest path through all
// the nodes' plans.
#pragma once

#include "daemon/algorithms/blocks.h"
#include "daemon/algorithms/local_phase.h"
#include "daemon/algorithms/plan_params.h"
#include "daemon/algorithms/topology.h"

namespace huddle::daemon {

inline Position position_of(const PlanParams& params) {
  return {static_cast<int>(params.node), params.placement.nodes()};
}

// An algorithm may assume that the group has two nodes or more.
void ring_allreduce(PlanBuilder& plan, const PlanParams& params);
void ring_chunked_allreduce(PlanBuilder& plan, const PlanParams& params);
void recursive_doubling_allreduce(PlanBuilder& plan, const PlanParams& params);
void halving_doubling_allreduce(PlanBuilder& plan, const PlanParams& params);
void bcube_allreduce(PlanBuilder& plan, const PlanParams& params);
void tree_reduce(PlanBuilder& plan, const PlanParams& params);
void chain_reduce(PlanBuilder& plan, const PlanParams& params);
void tree_broadcast(PlanBuilder& plan, const PlanParams& params);
void bruck_allgather(PlanBuilder& plan, const PlanParams& params);
void ring_reduce_scatter(PlanBuilder& plan, const PlanParams& params);
void direct_reduce_scatter(PlanBuilder& plan, const PlanParams& params);

// These algorithms also serve a group on one node.
void chain_broadcast(PlanBuilder& plan, const PlanParams& params);
void ring_allgather(PlanBuilder& plan, const PlanParams& params);
void direct_gather(PlanBuilder& plan, const PlanParams& params);
void direct_scatter(PlanBuilder& plan, const PlanParams& params);
void direct_alltoall(PlanBuilder& plan, const PlanParams& params);

// The reductions for a group on one node.
void local_allreduce(PlanBuilder& plan, const PlanParams& params);
void local_reduce(PlanBuilder& plan, const PlanParams& params);
void local_reduce_scatter(PlanBuilder& plan, const PlanParams& params);

}  // namespace huddle::daemon
