// Runs one simulated job. The seed chooses its size, its calls, its faults and who runs when.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>

#include "base/text.h"

namespace huddle::simulation {

struct Outcome {
  /// Describes the job, its faults and how each rank ended. The same seed always gives the same
  /// text.
  std::string text;
  /// The invariant that was broken, or empty if all of them held.
  std::string violation;
  /// The number of ranks that finished the script in a group made by a shrink.
  int recovered = 0;
  /// The number of ranks that were told that their side has no majority.
  int outnumbered = 0;
};

void require(bool holds, const auto&... violation) {
  if (!holds) throw std::logic_error(concat(violation...));
}

/// Runs one job of up to 5 nodes and 8 ranks, with up to 3 faults at random moments.
Outcome run_schedule(std::uint64_t seed);
/// Runs a job in which a rank fails first, and nodes then have faults while the survivors shrink
/// the group.
Outcome run_faulty_shrink(std::uint64_t seed);

}  // namespace huddle::simulation
