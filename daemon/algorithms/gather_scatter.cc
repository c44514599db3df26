#include "daemon/algorithms/algorithms.h"

namespace huddle::daemon {

/// Direct gather: each node sends its share straight into the root's output.
///
/// It takes 1 step, and each node but the root's sends S/P.
void direct_gather(PlanBuilder& plan, const PlanParams& params) {
  const Placement& placement = params.placement;
  const Blocks blocks(params);
  const Node root_node = placement.node_of(params.root);
  if (params.node != root_node) {
    for (const Rank block : placement.ranks_on(params.node)) {
      plan.send(root_node, blocks.own_input(block));
    }
    return;
  }
  for (int node = 0; node < placement.nodes(); ++node) {
    for (const Rank block : blocks.of(node)) {
      const Span place = blocks.output(block, placement.local_rank_of(params.root));
      if (Node{node} == root_node) {
        plan.copy(blocks.own_input(block), {place});
      } else {
        plan.receive(Node{node}, place);
      }
    }
  }
}

/// Direct scatter: the root's node sends each block straight into the output of the rank that it is
/// for.
///
/// It takes 1 step, and the root's node sends S(P-1)/P.
void direct_scatter(PlanBuilder& plan, const PlanParams& params) {
  const Placement& placement = params.placement;
  const Blocks blocks(params);
  const Ring ring(position_of(params));
  const Node root_node = placement.node_of(params.root);
  const std::vector<Rank>& mine = placement.ranks_on(params.node);
  if (params.node != root_node) {
    for (const Rank block : mine) plan.receive(root_node, blocks.own_output(block));
    return;
  }
  const std::uint32_t root_local_rank = placement.local_rank_of(params.root);
  for (int step = 1; step < ring.size(); ++step) {
    const int owner = ring.ahead(step);
    for (const Rank block : blocks.of(owner))
      plan.send(Node{owner}, blocks.input(block, root_local_rank));
  }
  // The copies write outputs. In the same round, they would make the sends wait for the signature
  // check.
  plan.end_round();
  for (const Rank block : mine)
    plan.copy(blocks.input(block, root_local_rank), {blocks.own_output(block)});
}

}  // namespace huddle::daemon
