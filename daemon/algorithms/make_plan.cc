#include <stdexcept>
#include <utility>

#include "base/text.h"
#include "daemon/algorithms/algorithms.h"

namespace huddle::daemon {
namespace {

using shm::Collective;

void allreduce(PlanBuilder& plan, const PlanParams& params) {
  if (params.placement.nodes() == 1) {
    const LocalPhase local(params);
    return plan.fold(local.inputs({0, params.count}), local.outputs({0, params.count}));
  }
  switch (params.choice.algorithm) {
    case HUDDLE_ALGORITHM_RING:
      return ring_allreduce(plan, params);
    case HUDDLE_ALGORITHM_RECURSIVE_DOUBLING:
      return recursive_doubling_allreduce(plan, params);
    case HUDDLE_ALGORITHM_HALVING_DOUBLING:
      return bcube_allreduce(plan, params, 2);
    case HUDDLE_ALGORITHM_BCUBE:
      return bcube_allreduce(plan, params, params.choice.base);
    default:
      return ring_chunked_allreduce(plan, params);
  }
}

void add_steps(PlanBuilder& plan, const PlanParams& params) {
  const bool one_node = params.placement.nodes() == 1;
  const bool tree = params.choice.algorithm == HUDDLE_ALGORITHM_TREE;
  const bool ring = params.choice.algorithm == HUDDLE_ALGORITHM_RING;
  switch (params.collective) {
    case Collective::kBarrier:
      return dissemination_barrier(plan, params);
    case Collective::kAllreduce:
      return allreduce(plan, params);
    case Collective::kReduce:
      if (one_node) return local_reduce(plan, params);
      return tree ? tree_reduce(plan, params) : chain_reduce(plan, params);
    case Collective::kBroadcast:
      return tree ? tree_broadcast(plan, params) : chain_broadcast(plan, params);
    case Collective::kAllgather:
      return ring || one_node ? ring_allgather(plan, params) : bruck_allgather(plan, params);
    case Collective::kGather:
      return direct_gather(plan, params);
    case Collective::kScatter:
      return direct_scatter(plan, params);
    case Collective::kReduceScatter:
      if (one_node) return local_reduce_scatter(plan, params);
      return ring ? ring_reduce_scatter(plan, params) : direct_reduce_scatter(plan, params);
    case Collective::kAlltoall:
      return direct_alltoall(plan, params);
    case Collective::kSparseAllreduce:
      throw std::invalid_argument("a sparse allreduce has no plan");
  }
}

}  // namespace

Plan make_plan(const PlanParams& params) {
  if (params.choice.algorithm == HUDDLE_ALGORITHM_AUTO || !params.choice.suits(params.collective)) {
    throw std::invalid_argument(concat("no plan for ", shm::name(params.collective), " by ",
                                       shm::name(params.choice.algorithm)));
  }
  PlanBuilder plan(params.frame_count);
  add_steps(plan, params);
  return std::move(plan).build();
}

}  // namespace huddle::daemon
