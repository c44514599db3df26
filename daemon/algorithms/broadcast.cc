#include "daemon/algorithms/algorithms.h"

namespace huddle::daemon {
namespace {

Span root_input(const PlanParams& params) {
  return {Buffer::kInput, params.placement.local_rank_of(params.root), 0, 0, params.count};
}

}  // namespace

/// Binomial-tree broadcast: in each step, every node that has the vector sends it to one that does
/// not. It is received into scratch, because a receive into an output would make every hop wait for
/// the signature check.
///
/// It takes log2 P steps, rounded up, and the root's node sends S in each.
void tree_broadcast(PlanBuilder& plan, const PlanParams& params) {
  const Tree tree = Tree::binomial(position_of(params), params.placement.node_of(params.root));
  const Span vector = tree.parent ? plan.scratch(params.count) : root_input(params);
  if (tree.parent) plan.receive(*tree.parent, vector);
  plan.end_round();
  for (auto child = tree.children.rbegin(); child != tree.children.rend(); ++child) {
    plan.send(*child, vector);
    plan.end_round();
  }
  plan.copy(vector, LocalPhase(params).outputs({0, params.count}));
}

/// Chain broadcast: each node passes the vector to the next, straight from output to output. A
/// call's slices are pipelined down the chain, so a long call keeps every link busy.
///
/// It takes P-1 steps, and each node but the last sends S.
void chain_broadcast(PlanBuilder& plan, const PlanParams& params) {
  const LocalPhase local(params);
  const Tree chain = Tree::chain(position_of(params), params.placement.node_of(params.root));
  const Range all{0, params.count};
  if (chain.parent) {
    plan.receive(*chain.parent, LocalPhase::result(all));
    plan.end_round();
    for (const Node next : chain.children) plan.send(next, LocalPhase::result(all));
    local.copy_result_to_others(plan, all);
  } else {
    for (const Node next : chain.children) plan.send(next, root_input(params));
    plan.end_round();
    plan.copy(root_input(params), local.outputs(all));
  }
}

}  // namespace huddle::daemon
