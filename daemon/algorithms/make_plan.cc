// Finds the function that implements a collective's algorithm.
#include <algorithm>
#include <array>
#include <stdexcept>
#include <utility>

#include "base/text.h"
#include "daemon/algorithms/algorithms.h"

namespace huddle::daemon {
namespace {

using shm::Collective;

struct Implementation {
  Collective collective;
  huddle_algorithm algorithm;
  void (*add_steps)(PlanBuilder& plan, const PlanParams& params);
};

/// Has a row for each algorithm that shm/collective/signature.cc lets a collective ask for. The
/// sparse allreduce has none, because it does not run as a plan.
constexpr auto kImplementations = std::to_array<Implementation>({
    {Collective::kAllreduce, HUDDLE_ALGORITHM_RING, ring_allreduce},
    {Collective::kAllreduce, HUDDLE_ALGORITHM_RING_CHUNKED, ring_chunked_allreduce},
    {Collective::kAllreduce, HUDDLE_ALGORITHM_RECURSIVE_DOUBLING, recursive_doubling_allreduce},
    {Collective::kAllreduce, HUDDLE_ALGORITHM_HALVING_DOUBLING, halving_doubling_allreduce},
    {Collective::kAllreduce, HUDDLE_ALGORITHM_BCUBE, bcube_allreduce},
    {Collective::kReduce, HUDDLE_ALGORITHM_TREE, tree_reduce},
    {Collective::kReduce, HUDDLE_ALGORITHM_CHAIN, chain_reduce},
    {Collective::kBroadcast, HUDDLE_ALGORITHM_TREE, tree_broadcast},
    {Collective::kBroadcast, HUDDLE_ALGORITHM_CHAIN, chain_broadcast},
    {Collective::kAllgather, HUDDLE_ALGORITHM_RING, ring_allgather},
    {Collective::kAllgather, HUDDLE_ALGORITHM_BRUCK, bruck_allgather},
    {Collective::kReduceScatter, HUDDLE_ALGORITHM_RING, ring_reduce_scatter},
    {Collective::kReduceScatter, HUDDLE_ALGORITHM_DIRECT, direct_reduce_scatter},
    {Collective::kGather, HUDDLE_ALGORITHM_DIRECT, direct_gather},
    {Collective::kScatter, HUDDLE_ALGORITHM_DIRECT, direct_scatter},
    {Collective::kAlltoall, HUDDLE_ALGORITHM_DIRECT, direct_alltoall},
});

/// On one node, a collective is a single pass over the ranks' buffers, whichever algorithm was
/// asked for. For a collective that does not reduce, one of its algorithms comes down to that pass.
void add_steps_on_one_node(PlanBuilder& plan, const PlanParams& params) {
  switch (params.collective) {
    case Collective::kAllreduce:
      return local_allreduce(plan, params);
    case Collective::kReduce:
      return local_reduce(plan, params);
    case Collective::kReduceScatter:
      return local_reduce_scatter(plan, params);
    case Collective::kBroadcast:
      return chain_broadcast(plan, params);
    case Collective::kAllgather:
      return ring_allgather(plan, params);
    case Collective::kGather:
      return direct_gather(plan, params);
    case Collective::kScatter:
      return direct_scatter(plan, params);
    case Collective::kAlltoall:
      return direct_alltoall(plan, params);
    case Collective::kBarrier:
    case Collective::kSparseAllreduce:
      return;
  }
}

}  // namespace

Plan make_plan(const PlanParams& params) {
  const auto* const found = std::ranges::find_if(kImplementations, [&](const Implementation& row) {
    return row.collective == params.collective && row.algorithm == params.choice.algorithm;
  });
  if (found == kImplementations.end() || !params.choice.suits(params.collective)) {
    throw std::invalid_argument(concat("no plan for ", shm::name(params.collective), " by ",
                                       shm::name(params.choice.algorithm)));
  }
  PlanBuilder plan(params.frame_count);
  if (params.placement.nodes() == 1) {
    add_steps_on_one_node(plan, params);
  } else {
    found->add_steps(plan, params);
  }
  return std::move(plan).build();
}

}  // namespace huddle::daemon
