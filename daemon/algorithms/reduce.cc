#include "daemon/algorithms/algorithms.h"

namespace huddle::daemon {
namespace {

Span root_output(const PlanParams& params) {
  return {Buffer::kOutput, params.placement.local_rank_of(params.root), 0, 0, params.count};
}

/// A node reduces its children's partials into its own, one at a time, and sends the sum to its
/// parent.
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

/// Binomial-tree reduce: in each step, half of the remaining nodes send their partials to the other
/// half.
///
/// It takes log2 P steps, rounded up, and each node but the root's sends S.
void tree_reduce(PlanBuilder& plan, const PlanParams& params) {
  const Node root = params.placement.node_of(params.root);
  reduce_up(plan, params, Tree::binomial(position_of(params), root));
}

/// Chain reduce: the partial passes along a chain that ends at the root. A call's slices are
/// pipelined, and no node receives more than S.
///
/// It takes P-1 steps, and each node but the root's sends S.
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
