#include "daemon/algorithms/algorithms.h"

namespace huddle::daemon {
namespace {

Span root_output(const PlanParams& params) {
  return {Buffer::kOutput, params.placement.local_rank_of(params.root), 0, 0, params.count};
}

/// A node folds its children's partials into its own, one at a time, and sends that to its parent.
void reduce_up(PlanBuilder& plan, const PlanParams& params, const Tree& tree) {
  Span sum = LocalPhase(params).contribution(plan, {0, params.count});
  const Span incoming = plan.scratch(tree.children.empty() ? 0 : params.count);
  for (const Node child : tree.children) {
    plan.receive(child, incoming);
    plan.end_round();
    const Span so_far = sum;
    if (child == tree.children.back()) {
      sum = tree.parent ? incoming : root_output(params);
    } else if (sum.buffer != Buffer::kScratch) {
      sum = plan.scratch(params.count);
    }
    plan.fold({so_far, incoming}, {sum});
    plan.end_round();
  }
  if (tree.parent) plan.send(*tree.parent, sum);
}

}  // namespace

/// Up a binomial tree: half of the nodes that are left hand over their partials in each step.
/// log2 P steps, rounded up; each node but the root's sends S.
void tree_reduce(PlanBuilder& plan, const PlanParams& params) {
  const Node root = params.placement.node_of(params.root);
  reduce_up(plan, params, Tree::binomial(position_of(params), root));
}

/// Along a chain that ends at the root. A call's slices follow one another, and no node receives
/// more than S.
/// P-1 steps; each node but the root's sends S.
void chain_reduce(PlanBuilder& plan, const PlanParams& params) {
  const Node root = params.placement.node_of(params.root);
  reduce_up(plan, params, Tree::chain(position_of(params), root));
}

void local_allreduce(PlanBuilder& plan, const PlanParams& params) {
  const LocalPhase local(params);
  plan.fold(local.inputs({0, params.count}), local.outputs({0, params.count}));
}

void local_reduce(PlanBuilder& plan, const PlanParams& params) {
  plan.fold(LocalPhase(params).inputs({0, params.count}), {root_output(params)});
}

}  // namespace huddle::daemon
