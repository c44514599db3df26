#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>

#include "base/text.h"

namespace huddle::simulation {

struct Outcome {
  /// The job, its faults and each rank's fate, in words.
  std::string text;
  /// Empty if every promise held.
  std::string violation;
  /// The ranks that went on to succeed in a shrunken group.
  int recovered = 0;
  /// The ranks that were told that their side has no majority.
  int outnumbered = 0;
};

void require(bool holds, const auto&... violation) {
  if (!holds) throw std::logic_error(concat(violation...));
}

/// Runs one job of up to 5 nodes and 8 ranks, with up to 3 faults at random moments.
Outcome run_schedule(std::uint64_t seed);
/// The same, but a rank fails first, and then nodes meet faults while the others shrink the group.
Outcome run_faulty_shrink(std::uint64_t seed);

}  // namespace huddle::simulation
