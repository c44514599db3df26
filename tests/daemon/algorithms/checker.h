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
  // These faults are found by looking at one node's plan.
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
  // These are found by running all nodes' plans together.
  kUnmatchedFrame,
  kWrongLength,
  kDeadlock,
  kUnwritten,
  kOverwrittenInput,
  kMisplaced,
  kReceivedTwice,
  kLostContribution,
  kRepeatedContribution,
  kUnfinished,
  kDifferentOrder,
  kNodeOrder,
  // This is found by comparing the plans of two slices.
  kNewSender,
};

class Violation : public std::runtime_error {
 public:
  Violation(Fault kind, Node node, const std::string& what)
      : std::runtime_error(concat("node ", node, " ", what)), fault(kind) {}

  Fault fault;
};

/// The communication steps along the longest path, and the most elements that any one node sends
/// and receives.
struct Cost {
  std::uint64_t steps = 0;
  std::uint64_t sent = 0;
  std::uint64_t received = 0;
};

/// Checks `plans`, which has one plan for each node, and returns their cost. Throws the first
/// Violation that it finds.
Cost check(const Scenario& scenario, const std::vector<Plan>& plans);

/// Makes those of the checks that need only one node's plan.
void inspect(const Scenario& scenario, Node node, const Plan& plan);

/// Throws if a later slice's plan receives from a node that the first slice's plan does not.
void check_senders(Node node, const Plan& first, const Plan& later);

}  // namespace huddle::daemon
