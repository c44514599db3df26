#include <algorithm>

#include "daemon/algorithms/algorithms.h"

namespace huddle::daemon {

/// Direct all-to-all: every block goes straight from its sender's input to its receiver's output.
/// Between two nodes, blocks are ordered by sending rank and then by receiving rank.
///
/// It takes 1 step, and a node of k ranks sends kS(P-1)/P.
void direct_alltoall(PlanBuilder& plan, const PlanParams& params) {
  const Placement& placement = params.placement;
  const Ring ring(position_of(params));
  const auto input = [&](Rank from, Rank to) {
    const std::uint32_t local_rank = placement.local_rank_of(from);
    return Span{Buffer::kInput, local_rank, static_cast<std::uint32_t>(to), 0,
                params.sent[local_rank][index(to)]};
  };
  const auto output = [&](Rank from, Rank to) {
    const std::uint32_t local_rank = placement.local_rank_of(to);
    return Span{Buffer::kOutput, local_rank, static_cast<std::uint32_t>(from), 0,
                params.expected[local_rank][index(from)]};
  };
  const auto for_each_pair = [&](Node source, Node destination, const auto& action) {
    for (const Rank from : placement.ranks_on(source)) {
      for (const Rank to : placement.ranks_on(destination)) action(from, to);
    }
  };

  // Each node starts with its next neighbour, so that they do not all send to the same node first.
  for (int step = 1; step < ring.size(); ++step) {
    const Node peer{ring.ahead(step)};
    for_each_pair(params.node, peer, [&](Rank from, Rank to) { plan.send(peer, input(from, to)); });
    for_each_pair(peer, params.node,
                  [&](Rank from, Rank to) { plan.receive(peer, output(from, to)); });
  }
  for_each_pair(params.node, params.node, [&](Rank from, Rank to) {
    // The two counts come from different clients. Stay within both buffers even if they differ.
    const Range both{0, std::min(input(from, to).count, output(from, to).count)};
    plan.copy(input(from, to).part(both), {output(from, to).part(both)});
  });
}

}  // namespace huddle::daemon
