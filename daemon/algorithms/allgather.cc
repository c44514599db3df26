#include <algorithm>
#include <vector>

#include "daemon/algorithms/algorithms.h"

namespace huddle::daemon {

/// Ring allgather: in each step, a node passes on the share that it received last, straight from
/// its output to the next node's output.
///
/// It takes P-1 steps, and each node sends S(P-1)/P.
void ring_allgather(PlanBuilder& plan, const PlanParams& params) {
  const LocalPhase local(params);
  const Blocks blocks(params);
  const Ring ring(position_of(params));
  for (int step = 0; step < ring.size() - 1; ++step) {
    for (const Rank block : blocks.of(ring.behind(step))) {
      plan.send(ring.next(), step == 0 ? blocks.own_input(block) : blocks.output(block, 0));
    }
    const std::vector<Rank>& arriving = blocks.of(ring.behind(step + 1));
    for (const Rank block : arriving) plan.receive(ring.previous(), blocks.output(block, 0));
    plan.end_round();
    for (const Rank block : arriving) {
      plan.copy(blocks.output(block, 0), local.in_ranks_from(1, blocks.output(block, 0)));
    }
  }
  // The node's own blocks are copied last. In an in-place call, this copy writes the memory that
  // the first step sends from.
  for (const Rank block : blocks.of(ring.behind(0))) {
    plan.copy(blocks.own_input(block), local.in_ranks_from(0, blocks.output(block, 0)));
  }
}

/// Bruck allgather: a node that holds the shares of d nodes, starting with its own, receives d more
/// from the node d places ahead. The shares lie in scratch in that order, so each step is one
/// contiguous transfer.
///
/// It takes log2 P steps, rounded up, and each node sends S(P-1)/P.
void bruck_allgather(PlanBuilder& plan, const PlanParams& params) {
  const LocalPhase local(params);
  const Blocks blocks(params);
  const Ring ring(position_of(params));

  std::vector<std::uint64_t> starts{0};
  for (int place = 0; place < ring.size(); ++place) {
    starts.push_back(starts.back() + blocks.share(ring.ahead(place)));
  }
  const Span gathered = plan.scratch(starts.back());
  const auto shares = [&](int first, int count) {
    const auto begin = starts.begin() + first;
    return gathered.part({begin[0], begin[count] - begin[0]});
  };
  const auto for_each_block = [&](int place, const auto& action) {
    const int node = ring.ahead(place);
    const std::vector<Span> places = blocks.pack(node, shares(place, 1));
    for (std::size_t local_rank = 0; local_rank < places.size(); ++local_rank) {
      action(blocks.of(node)[local_rank], places[local_rank]);
    }
  };

  for_each_block(
      0, [&](Rank block, const Span& packed) { plan.copy(blocks.own_input(block), {packed}); });
  plan.end_round();
  for (int held = 1; held < ring.size(); held *= 2) {
    const int more = std::min(held, ring.size() - held);
    plan.send(Node{ring.behind(held)}, shares(0, more));
    plan.receive(Node{ring.ahead(held)}, shares(held, more));
    plan.end_round();
  }
  for (int place = 0; place < ring.size(); ++place) {
    for_each_block(place, [&](Rank block, const Span& packed) {
      plan.copy(packed, local.in_ranks_from(0, blocks.output(block, 0)));
    });
  }
}

}  // namespace huddle::daemon
