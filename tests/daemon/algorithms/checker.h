// A symbolic checker of plans. It runs all nodes' plans on elements that record where they came
// from, so what it shows holds for every dtype, op and value.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>
#include <vector>

#include "base/text.h"
#include "tests/daemon/algorithms/scenario.h"

namespace huddle::daemon {

enum class Fault {
  // Found in one node's plan.
  kMissingSide,
  kOutOfBounds,
  kWritesInput,
  kUndeclaredOutput,
  kMalformedStep,
  kLocalRankOrder,
  kWrongForm,
  kFinishedTwice,
  kRace,
  kLongFrame,
  kTooMuchScratch,
  // Found by running all.
  kUnmatchedFrame,
  kWrongLength,
  kDeadlock,
  kUnwritten,
  kOverwrittenInput,
  kMisplaced,
  kCrossesTwice,
  kLostContribution,
  kRepeatedContribution,
  kUnfinished,
  kDifferentOrder,
  kNodeOrder,
  kLeavesEarly,
  // Found by comparing two slices.
  kNewSender,
};

class Violation : public std::runtime_error {
 public:
  Violation(Fault kind, Node node, const std::string& what)
      : std::runtime_error(concat("node ", node, " ", what)), fault(kind) {}

  Fault fault;
};

/// Steps along the longest path, and the most elements that any one node sends and receives.
struct Cost {
  std::uint64_t steps = 0;
  std::uint64_t sent = 0;
  std::uint64_t received = 0;
};

/// Throws the first Violation that it finds in `plans`, which are by node.
Cost check(const Scenario& scenario, const std::vector<Plan>& plans);

/// The part of `check` that needs no other node.
void inspect(const Scenario& scenario, Node node, const Plan& plan);

/// Throws unless the later slice's plan receives only from nodes that the first's does.
void check_senders(Node node, const Plan& first, const Plan& later);

}  // namespace huddle::daemon
