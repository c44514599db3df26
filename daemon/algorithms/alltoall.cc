#include <algorithm>

#include "daemon/algorithms/algorithms.h"

namespace huddle::daemon {

Exchange::Exchange(const Placement& placement, Node node, const Count& sent,
                   const Count& expected) {
  const auto add = [&](std::vector<Block>& blocks, Node source, Node destination,
                       const auto& count) {
    for (const Rank from : placement.ranks_on(source)) {
      for (const Rank to : placement.ranks_on(destination)) {
        if (const std::uint64_t length = count(from, to)) blocks.push_back({from, to, length});
      }
    }
  };
  const auto as_sent = [&](Rank from, Rank to) { return sent(placement.local_rank_of(from), to); };
  const auto as_expected = [&](Rank from, Rank to) {
    return expected(placement.local_rank_of(to), from);
  };

  // Each node starts with its next neighbour, so that they do not all send to the same node first.
  const Ring ring({static_cast<int>(node), placement.nodes()});
  for (int step = 1; step < ring.size(); ++step) {
    add(outgoing, node, Node{ring.ahead(step)}, as_sent);
    add(incoming, Node{ring.behind(step)}, node, as_expected);
  }
  // The two counts come from different clients. Stay within both buffers even if they differ.
  add(local, node, node,
      [&](Rank from, Rank to) { return std::min(as_sent(from, to), as_expected(from, to)); });
}

std::uint64_t Exchange::advance_to(const Range& slice) {
  std::uint64_t shortest = UINT64_MAX;
  for (std::vector<Block>* blocks : {&outgoing, &incoming, &local}) {
    std::erase_if(*blocks, [&](const Block& it) { return it.count <= slice.offset; });
    for (const Block& block : *blocks) shortest = std::min(shortest, block.count);
  }
  return shortest;
}

namespace {

/// The frames between this node and the others in one direction. Both ends cut them alike.
class Streams {
 public:
  Streams(PlanBuilder& plan, const PlanParams& params, Buffer side) {
    const bool is_input = side == Buffer::kInput;
    const auto& blocks = is_input ? params.exchange->outgoing : params.exchange->incoming;
    const auto peer_of = [&](const Exchange::Block& it) {
      return params.placement.node_of(is_input ? it.to : it.from);
    };
    for (auto block = blocks.begin(); block != blocks.end();) {
      const Node peer = peer_of(*block);
      const std::size_t first = pieces.size();
      std::uint64_t packed = 0;
      for (; block != blocks.end() && peer_of(*block) == peer; ++block) {
        const Span span = span_of(params, *block, side);
        if (!plan.is_small(span.count)) {
          transfers.emplace_back(peer, span);
        } else if (span.count != 0) {
          pieces.emplace_back(span, Span{.offset = packed, .count = span.count});
          packed += span.count;
        }
      }
      if (pieces.size() == first + 1) {
        transfers.emplace_back(peer, pieces.back().first);
        pieces.pop_back();
      } else if (packed != 0) {
        const Span stream = plan.scratch(packed);
        for (auto& piece : std::span(pieces).subspan(first)) piece.second.offset += stream.offset;
        transfers.emplace_back(peer, stream);
      }
    }
  }

  /// The part of a block that is in the slice, in the buffer of its sender or of its receiver.
  static Span span_of(const PlanParams& params, const Exchange::Block& block, Buffer side) {
    const auto [own, other] =
        side == Buffer::kInput ? std::pair(block.from, block.to) : std::pair(block.to, block.from);
    const std::uint64_t left = block.count - std::min(block.count, params.slice.offset);
    return {side, params.placement.local_rank_of(own), static_cast<std::uint32_t>(other), 0,
            std::min(left, params.slice.count)};
  }

  std::vector<std::pair<Node, Span>> transfers;
  /// Each small block, and its place in scratch.
  std::vector<std::pair<Span, Span>> pieces;
};

}  // namespace

/// Direct all-to-all: each node sends each other one stream. A large block goes straight from its
/// sender's input to its receiver's output. The small ones are packed end to end, ordered by
/// sending rank and then by receiving rank, so they take few frames however many ranks there are.
///
/// It takes 1 step, and a node of k ranks sends kS(P-1)/P.
void direct_alltoall(PlanBuilder& plan, const PlanParams& params) {
  const Streams outgoing(plan, params, Buffer::kInput);
  const Streams incoming(plan, params, Buffer::kOutput);

  for (const auto& [block, packed] : outgoing.pieces) plan.copy_piece(block, packed);
  plan.end_round();

  for (const auto& [peer, span] : outgoing.transfers) plan.send(peer, span);
  for (const auto& [peer, span] : incoming.transfers) plan.receive(peer, span);
  for (const Exchange::Block& block : params.exchange->local) {
    plan.copy_piece(Streams::span_of(params, block, Buffer::kInput),
                    Streams::span_of(params, block, Buffer::kOutput));
  }
  plan.end_round();

  for (const auto& [block, packed] : incoming.pieces) plan.copy_piece(packed, block);
}

}  // namespace huddle::daemon
