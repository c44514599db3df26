// What an algorithm is asked to solve, and the two functions that the engine calls.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "daemon/algorithms/plan.h"
#include "shm/collective/signature.h"

namespace huddle::daemon {

/// Which ranks are on which node, in any arrangement. It is the same on all nodes.
class Placement {
 public:
  /// By rank. Nodes are numbered from 0, and each has a rank.
  explicit Placement(std::vector<Node> nodes_of_ranks) : nodes_(std::move(nodes_of_ranks)) {
    for (std::size_t rank = 0; rank < nodes_.size(); ++rank) {
      if (index(nodes_[rank]) >= ranks_.size()) ranks_.resize(index(nodes_[rank]) + 1);
      std::vector<Rank>& neighbours = ranks_[index(nodes_[rank])];
      local_ranks_.push_back(static_cast<std::uint32_t>(neighbours.size()));
      neighbours.push_back(static_cast<Rank>(rank));
    }
  }

  int ranks() const { return static_cast<int>(nodes_.size()); }
  int nodes() const { return static_cast<int>(ranks_.size()); }
  Node node_of(Rank rank) const { return nodes_[index(rank)]; }
  std::uint32_t local_rank_of(Rank rank) const { return local_ranks_[index(rank)]; }
  /// By seat, which is rank order.
  const std::vector<Rank>& ranks_on(Node node) const { return ranks_[index(node)]; }

 private:
  std::vector<Node> nodes_;
  std::vector<std::uint32_t> local_ranks_;
  std::vector<std::vector<Rank>> ranks_;
};

/// One slice of one collective, as one node sees it. Any count may be 0.
///
/// A plan must be right when a rank's buffers are in place: when its whole input is its whole
/// output, or its own block is that block of its other buffer. It writes no input, and touches no
/// side that a rank lacks. All-to-all's buffers are never in place.
///
/// In a later slice of a call, a node receives only from nodes that it receives from in the first.
struct PlanParams {
  const Placement& placement;
  Node node{};
  /// Any but the sparse allreduce.
  shm::Collective collective = shm::Collective::kBarrier;
  /// Suits the collective, and is not auto.
  shm::AlgorithmChoice choice;
  Rank root{};
  /// Whether an input can stand for a partial, so that a lone rank's is sent without a copy.
  bool inputs_are_partials = true;
  /// The most elements that one frame may hold.
  std::uint64_t frame_count = 1;

  /// For a collective on whole vectors.
  std::uint64_t count = 0;
  /// For one on blocks, but for all-to-all: by rank.
  std::vector<std::uint64_t> blocks;
  /// For all-to-all: what each of this node's seats has for each rank, and expects from each.
  std::vector<std::vector<std::uint64_t>> sent;
  std::vector<std::vector<std::uint64_t>> expected;
};

Plan make_plan(const PlanParams& params);

/// What auto means: the first of `rules` that fits, or else the first of the built-in table.
/// `bytes` is one rank's larger buffer for the whole call. A rule that says auto defers to the
/// table.
shm::AlgorithmChoice choose_algorithm(std::span<const shm::Rule> rules, shm::Collective collective,
                                      std::uint64_t bytes, int nodes);

}  // namespace huddle::daemon
