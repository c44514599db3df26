#include <stdexcept>
#include <utility>

#include "base/text.h"
#include "daemon/algorithms/algorithms.h"

namespace huddle::daemon {
namespace {

using shm::Collective;

void allreduce(PlanBuilder& plan, const Problem& problem) {
  if (problem.placement.nodes() == 1) {
    const Seats seats(problem);
    return plan.fold(seats.inputs({0, problem.count}), seats.outputs({0, problem.count}));
  }
  switch (problem.method.algorithm) {
    case HUDDLE_ALGORITHM_RING:
      return ring_allreduce(plan, problem);
    case HUDDLE_ALGORITHM_RECURSIVE_DOUBLING:
      return recursive_doubling_allreduce(plan, problem);
    case HUDDLE_ALGORITHM_HALVING_DOUBLING:
      return bcube_allreduce(plan, problem, 2);
    case HUDDLE_ALGORITHM_BCUBE:
      return bcube_allreduce(plan, problem, problem.method.base);
    default:
      return ring_chunked_allreduce(plan, problem);
  }
}

void add_steps(PlanBuilder& plan, const Problem& problem) {
  const bool local = problem.placement.nodes() == 1;
  const bool tree = problem.method.algorithm == HUDDLE_ALGORITHM_TREE;
  const bool ring = problem.method.algorithm == HUDDLE_ALGORITHM_RING;
  switch (problem.collective) {
    case Collective::kBarrier:
      return dissemination_barrier(plan, problem);
    case Collective::kAllreduce:
      return allreduce(plan, problem);
    case Collective::kReduce:
      if (local) return local_reduce(plan, problem);
      return tree ? tree_reduce(plan, problem) : chain_reduce(plan, problem);
    case Collective::kBroadcast:
      return tree ? tree_broadcast(plan, problem) : chain_broadcast(plan, problem);
    case Collective::kAllgather:
      return ring || local ? ring_allgather(plan, problem) : bruck_allgather(plan, problem);
    case Collective::kGather:
      return direct_gather(plan, problem);
    case Collective::kScatter:
      return direct_scatter(plan, problem);
    case Collective::kReduceScatter:
      if (local) return local_reduce_scatter(plan, problem);
      return ring ? ring_reduce_scatter(plan, problem) : direct_reduce_scatter(plan, problem);
    case Collective::kAlltoall:
      return direct_alltoall(plan, problem);
    case Collective::kSparseAllreduce:
      throw std::invalid_argument("a sparse allreduce has no plan");
  }
}

}  // namespace

Plan make_plan(const Problem& problem) {
  if (problem.method.algorithm == HUDDLE_ALGORITHM_AUTO ||
      !problem.method.suits(problem.collective)) {
    throw std::invalid_argument(concat("no plan for ", shm::name(problem.collective), " by ",
                                       shm::name(problem.method.algorithm)));
  }
  PlanBuilder plan(problem.frame_count);
  add_steps(plan, problem);
  return std::move(plan).build();
}

}  // namespace huddle::daemon
