#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "daemon/algorithms/plan_params.h"

namespace huddle::daemon {

struct Algorithm {
  shm::Collective collective;
  huddle_algorithm name;

  /// "allreduce_by_ring".
  std::string describe() const;
};

/// All that have plans.
std::vector<Algorithm> all_algorithms();

/// One slice of one collective, over all nodes.
struct Scenario {
  Placement placement;
  shm::Collective collective = shm::Collective::kAllreduce;
  shm::AlgorithmChoice choice;
  Rank root{};
  bool in_place = false;
  bool inputs_are_partials = true;
  std::uint64_t frame_count = 1 << 20;
  /// One for a vector, one for each rank's block, or for all-to-all one for each pair, by sender.
  std::vector<std::uint64_t> counts;

  const shm::Traits& traits() const { return shm::traits(collective); }
  /// How many `counts` the collective needs.
  std::size_t counts_needed() const;
  /// Of one block of a rank's input or output.
  std::uint64_t count(Rank rank, Buffer side, std::uint32_t block) const;
  /// What that side holds on that rank.
  shm::Side holds(Rank rank, Buffer side) const;

  Plan plan(Node node) const;
  /// By node.
  std::vector<Plan> plans() const;
  std::string describe() const;
};

Placement in_blocks(int nodes, int ranks_per_node);
Placement interleaved(int nodes, int ranks_per_node);
/// One rank on each node, then `extra` more, crowded unevenly onto a few.
Placement lopsided(int nodes, int extra);

/// Every node count to 33, and four larger ones.
std::vector<int> node_counts();

}  // namespace huddle::daemon
