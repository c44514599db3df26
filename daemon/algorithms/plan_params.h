// The input of an algorithm, and the two functions through which the engine uses this folder.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "daemon/algorithms/plan.h"
#include "shm/collective/signature.h"

namespace huddle::daemon {

/// Says which ranks are on which node, in any arrangement. It is the same on all nodes.
class Placement {
 public:
  /// `nodes_of_ranks` is indexed by rank. Nodes are numbered from 0, and each has at least one
  /// rank.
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
  /// A node's ranks in ascending order, so that a rank's index here is its local rank.
  const std::vector<Rank>& ranks_on(Node node) const { return ranks_[index(node)]; }

 private:
  std::vector<Node> nodes_;
  std::vector<std::uint32_t> local_ranks_;
  std::vector<std::vector<Rank>> ranks_;
};

/// The blocks of an all-to-all that concern one node, in the order in which they travel. Empty ones
/// are left out. It is made once for a call, and serves all of its slices.
struct Exchange {
  struct Block {
    Rank from{};
    Rank to{};
    std::uint64_t count = 0;
  };
  /// The length of a block, given the local rank that has it and the rank at the other end.
  using Count = std::function<std::uint64_t(std::uint32_t local_rank, Rank other)>;

  Exchange(const Placement& placement, Node node, const Count& sent, const Count& expected);

  /// Drops the blocks that end before the slice. Returns the length of the shortest that is left.
  std::uint64_t advance_to(const Range& slice);

  /// Those to other nodes and those from them, node by node, and those that stay on this one.
  std::vector<Block> outgoing;
  std::vector<Block> incoming;
  std::vector<Block> local;
};

/// Describes one slice of one collective, as one node sees it. Any count may be 0.
///
/// Every algorithm must keep these rules, which tests/daemon/algorithms/ checks:
/// - The plan is right when a rank's buffers are in place: when its whole input is its whole
///   output, or its own block is that block of its other buffer. All-to-all is never in place.
/// - The plan writes no input, and touches no buffer that a rank does not have in this collective.
/// - In a later slice of a call, a node receives only from nodes that it receives from in the first
///   slice. The engine grants credit only to those.
struct PlanParams {
  const Placement& placement;
  Node node{};
  /// Any collective but the barrier and the sparse allreduce, which have no plans.
  shm::Collective collective{};
  /// An algorithm that suits the collective. It is never auto.
  shm::AlgorithmChoice choice;
  Rank root{};
  /// Whether a rank's input is already a valid partial. If so, a node with one rank sends that
  /// input without copying it.
  bool inputs_are_partials = true;
  /// The most elements that one frame may hold.
  std::uint64_t frame_count = 1;

  /// For a collective on whole vectors, the number of elements.
  std::uint64_t count = 0;
  /// For a collective on blocks other than all-to-all, the length of each rank's block.
  std::vector<std::uint64_t> blocks;
  /// For all-to-all, the blocks of the whole call, and the range of each that is in this slice.
  const Exchange* exchange = nullptr;
  Range slice{0, UINT64_MAX};
};

/// Throws std::invalid_argument if the collective has no such algorithm.
Plan make_plan(const PlanParams& params);

/// Chooses the algorithm that auto stands for. The first of `rules` that fits the call decides. If
/// none fits, or that rule says auto, the built-in table in selection.cc decides. `bytes` is the
/// size of one rank's larger buffer, for the whole call.
shm::AlgorithmChoice choose_algorithm(std::span<const shm::Rule> rules, shm::Collective collective,
                                      std::uint64_t bytes, int nodes);

}  // namespace huddle::daemon
