#include "daemon/algorithms/algorithms.h"

namespace huddle::daemon {
namespace {

Span root_output(const Problem& problem) {
  return {Buffer::kOutput, problem.placement.seat_of(problem.root), 0, 0, problem.count};
}

/// A node folds its children's partials into its own, one at a time, and sends that to its parent.
void reduce_up(PlanBuilder& plan, const Problem& problem, const Tree& tree) {
  Span sum = Seats(problem).contribution(plan, {0, problem.count});
  const Span incoming = plan.scratch(tree.children.empty() ? 0 : problem.count);
  for (const Node child : tree.children) {
    plan.receive(child, incoming);
    plan.end_round();
    const Span so_far = sum;
    if (child == tree.children.back()) {
      sum = tree.parent ? incoming : root_output(problem);
    } else if (sum.buffer != Buffer::kScratch) {
      sum = plan.scratch(problem.count);
    }
    plan.fold({so_far, incoming}, {sum});
    plan.end_round();
  }
  if (tree.parent) plan.send(*tree.parent, sum);
}

}  // namespace

/// Up a binomial tree: half of the nodes that are left hand over their partials in each step.
/// log2 P steps, rounded up; each node but the root's sends S.
void tree_reduce(PlanBuilder& plan, const Problem& problem) {
  const Node root = problem.placement.node_of(problem.root);
  reduce_up(plan, problem, Tree::binomial(position_of(problem), root));
}

/// Along a chain that ends at the root. A call's slices follow one another, and no node receives
/// more than S.
/// P-1 steps; each node but the root's sends S.
void chain_reduce(PlanBuilder& plan, const Problem& problem) {
  const Node root = problem.placement.node_of(problem.root);
  reduce_up(plan, problem, Tree::chain(position_of(problem), root));
}

void local_reduce(PlanBuilder& plan, const Problem& problem) {
  plan.fold(Seats(problem).inputs({0, problem.count}), {root_output(problem)});
}

}  // namespace huddle::daemon
