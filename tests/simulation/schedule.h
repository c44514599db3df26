#pragma once

#include <cstdint>
#include <string>

namespace huddle::simulation {

struct Story {
  /// The job, its faults and each rank's fate, in words.
  std::string text;
  /// Empty if every promise held.
  std::string violation;
  /// The ranks that went on to succeed in a shrunken group.
  int recovered = 0;
};

/// Runs one job of up to 5 nodes and 8 ranks, with up to 3 faults at random moments.
Story run_schedule(std::uint64_t seed);

}  // namespace huddle::simulation
