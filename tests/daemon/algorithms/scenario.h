// The calls that the checker is given: a collective, an algorithm, sizes and a placement.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "daemon/algorithms/plan_params.h"

namespace huddle::daemon {

struct Algorithm {
  shm::Collective collective;
  huddle_algorithm name;

  /// Gives a name such as "allreduce_by_ring".
  std::string describe() const;
};

/// Every algorithm of every collective, except the sparse allreduce, which has no plan.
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
  /// The lengths in elements. A collective with blocks has one for each rank, an all-to-all has one
  /// for each pair of ranks, ordered by sender, and any other collective has just one.
  std::vector<std::uint64_t> counts;

  const shm::Traits& traits() const { return shm::traits(collective); }
  /// How many `counts` the collective needs.
  std::size_t counts_needed() const;
  /// The length of one block of a rank's input or output.
  std::uint64_t count(Rank rank, Buffer side, std::uint32_t block) const;
  /// Which blocks a rank's input or output holds.
  shm::Side holds(Rank rank, Buffer side) const;

  Plan plan(Node node) const;
  /// One plan for each node.
  std::vector<Plan> plans() const;
  std::string describe() const;
};

Placement in_blocks(int nodes, int ranks_per_node);
Placement interleaved(int nodes, int ranks_per_node);
/// Puts one rank on each node, and then crowds `extra` more ranks unevenly onto a few nodes.
Placement lopsided(int nodes, int extra);

/// Every number of nodes up to 33, and four larger ones.
std::vector<int> node_counts();

}  // namespace huddle::daemon
