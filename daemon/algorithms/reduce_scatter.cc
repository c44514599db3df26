#include <algorithm>
#include <array>
#include <utility>
#include <vector>

#include "daemon/algorithms/algorithms.h"

namespace huddle::daemon {
namespace {

/// Reduces the inputs of this node's ranks for every block, and ends the round. The result is
/// indexed by the node of the block's rank, and then by its local rank there.
std::vector<std::vector<Span>> contributions(PlanBuilder& plan, const PlanParams& params) {
  const LocalPhase local(params);
  const Blocks blocks(params);
  std::vector<std::vector<Span>> shares;
  for (int node = 0; node < params.placement.nodes(); ++node) {
    std::vector<Span>& share = shares.emplace_back();
    for (const Rank block : blocks.of(node)) {
      share.push_back(local.reduce_inputs(plan, blocks.input(block, 0)));
    }
  }
  plan.end_round();
  return shares;
}

}  // namespace

/// Ring reduce-scatter: each node's share goes round the ring once, and ends at its owner. Every
/// node on the way adds its contribution.
///
/// It takes P-1 steps, and each node sends S(P-1)/P.
void ring_reduce_scatter(PlanBuilder& plan, const PlanParams& params) {
  const Blocks blocks(params);
  const Ring ring(position_of(params));
  const int steps = ring.size() - 1;
  const std::vector<std::vector<Span>> own = contributions(plan, params);

  // One buffer is sent while the other is received into.
  const std::uint64_t largest = blocks.largest_share();
  const std::array buffers{plan.scratch(largest), plan.scratch(steps > 1 ? largest : 0)};
  std::vector<Span> outgoing = own[index(ring.previous())];
  for (int step = 0; step < steps; ++step) {
    const int owner = ring.behind(step + 2);
    std::vector<Span> incoming = blocks.pack(owner, buffers[static_cast<std::size_t>(step % 2)]);
    for (const Span& block : outgoing) plan.send(ring.next(), block);
    for (const Span& block : incoming) plan.receive(ring.previous(), block);
    plan.end_round();
    for (std::size_t local_rank = 0; local_rank < incoming.size(); ++local_rank) {
      plan.fold({incoming[local_rank], own[index(Node{owner})][local_rank]},
                {step == steps - 1 ? blocks.own_output(blocks.of(owner)[local_rank])
                                   : incoming[local_rank]});
    }
    plan.end_round();
    outgoing = std::move(incoming);
  }
}

/// Direct reduce-scatter: each node sends its contribution to every share straight to the share's
/// owner, which reduces the contributions in node order.
///
/// It takes 1 step, and each node sends S(P-1)/P. If some share is more than twice the mean, the
/// nodes send in waves of one step each, so that no owner has to hold more than 2S at once.
void direct_reduce_scatter(PlanBuilder& plan, const PlanParams& params) {
  const Blocks blocks(params);
  const Position position = position_of(params);
  const Ring ring(position);
  const std::uint64_t largest = blocks.largest_share();
  if (largest == 0) return;
  const int wave = static_cast<int>(
      std::min(2 * blocks.total() / largest, static_cast<std::uint64_t>(position.size)));
  const std::vector<std::vector<Span>> own = contributions(plan, params);

  const std::vector<Rank>& mine = blocks.of(position.node);
  const std::uint64_t share = blocks.share(position.node);
  const auto room_for_share = [&] { return blocks.pack(position.node, plan.scratch(share)); };
  const std::vector<Span> sums = wave < position.size ? room_for_share() : std::vector<Span>();
  std::vector<std::vector<Span>> recv_buffers;

  for (int first = 0; first < position.size; first += wave) {
    const int end = std::min(first + wave, position.size);
    std::vector<std::vector<Span>> sources(mine.size());
    const auto add_sources = [&](const std::vector<Span>& partials) {
      for (std::size_t local_rank = 0; local_rank < mine.size(); ++local_rank)
        sources[local_rank].push_back(partials[local_rank]);
    };
    if (first != 0) add_sources(sums);

    std::size_t recv_buffers_used = 0;
    for (int sender = first; sender < end; ++sender) {
      if (sender == position.node) {
        for (int step = 1; step < position.size; ++step) {
          const Node owner{ring.ahead(step)};
          for (const Span& block : own[index(owner)]) plan.send(owner, block);
        }
        add_sources(own[index(params.node)]);
      } else {
        if (recv_buffers_used == recv_buffers.size()) recv_buffers.push_back(room_for_share());
        const std::vector<Span>& recv_buffer = recv_buffers[recv_buffers_used++];
        for (const Span& block : recv_buffer) plan.receive(Node{sender}, block);
        add_sources(recv_buffer);
      }
    }
    plan.end_round();

    for (std::size_t local_rank = 0; local_rank < mine.size(); ++local_rank) {
      plan.fold(std::move(sources[local_rank]),
                {end == position.size ? blocks.own_output(mine[local_rank]) : sums[local_rank]});
    }
    plan.end_round();
  }
}

void local_reduce_scatter(PlanBuilder& plan, const PlanParams& params) {
  const LocalPhase local(params);
  const Blocks blocks(params);
  for (const Rank block : blocks.of(0)) {
    plan.fold(local.in_ranks_from(0, blocks.input(block, 0)), {blocks.own_output(block)});
  }
}

}  // namespace huddle::daemon
