#pragma once

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <vector>

#include "daemon/algorithms/plan_params.h"

namespace huddle::daemon {

/// Locates the blocks of a collective that has one block for each rank, such as an allgather. A
/// block is named by its rank, and a node's share is the blocks of all its ranks.
class Blocks {
 public:
  explicit Blocks(const PlanParams& params)
      : placement_(params.placement), counts_(params.blocks) {}

  const std::vector<Rank>& of(int node) const { return placement_.ranks_on(Node{node}); }
  std::uint64_t count(Rank block) const { return counts_[index(block)]; }
  std::uint64_t total() const { return std::reduce(counts_.begin(), counts_.end()); }

  /// The number of elements in a node's share.
  std::uint64_t share(int node) const {
    std::uint64_t sum = 0;
    for (const Rank block : of(node)) sum += count(block);
    return sum;
  }

  std::uint64_t largest_share() const {
    std::uint64_t largest = 0;
    for (int node = 0; node < placement_.nodes(); ++node) largest = std::max(largest, share(node));
    return largest;
  }

  Span input(Rank block, std::uint32_t local_rank) const {
    return span(Buffer::kInput, block, local_rank);
  }
  Span output(Rank block, std::uint32_t local_rank) const {
    return span(Buffer::kOutput, block, local_rank);
  }
  /// The block of one of this node's ranks, in that rank's own buffer.
  Span own_input(Rank rank) const { return input(rank, placement_.local_rank_of(rank)); }
  Span own_output(Rank rank) const { return output(rank, placement_.local_rank_of(rank)); }

  /// Lays a node's blocks end to end from the start of `scratch`. Returns their spans, indexed by
  /// local rank.
  std::vector<Span> pack(int node, const Span& scratch) const {
    std::vector<Span> places;
    places.reserve(of(node).size());
    std::uint64_t offset = 0;
    for (const Rank block : of(node)) {
      places.push_back(scratch.part({offset, count(block)}));
      offset += count(block);
    }
    return places;
  }

 private:
  Span span(Buffer buffer, Rank block, std::uint32_t local_rank) const {
    return {buffer, local_rank, static_cast<std::uint32_t>(block), 0, count(block)};
  }

  const Placement& placement_;
  const std::vector<std::uint64_t>& counts_;
};

}  // namespace huddle::daemon
