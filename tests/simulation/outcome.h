#pragma once

#include <algorithm>
#include <functional>
#include <stdexcept>
#include <string>
#include <vector>

#include "base/text.h"

namespace huddle::simulation {

/// The result of running one schedule.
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
  /// The situations that the run has reached, each once, so that a test can check its coverage.
  std::vector<std::string> reached;

  void note(const std::string& situation) {
    if (std::ranges::count(reached, situation) == 0) reached.push_back(situation);
  }
  void fields(auto& codec) { codec(text, violation, recovered, outnumbered, reached); }
};

void require(bool holds, const auto&... violation) {
  if (!holds) throw std::logic_error(concat(violation...));
}

/// Calls `run` in a forked child, and returns its result. The child then ends without any cleanup,
/// so `run` may leave threads behind. If the child crashes or hangs, that is the violation.
Outcome run_in_child(const std::function<Outcome()>& run);

}  // namespace huddle::simulation
