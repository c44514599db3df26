#pragma once

#include <cstdint>
#include <optional>

#include "base/error.h"
#include "shm/collective/signature.h"
#include "shm/messages/roster.h"

namespace huddle::daemon {

/// What a node's planner decided about a call. The nodes' plans fit together only if they all
/// decided alike, which daemons of different builds may not. The number of slices is left out,
/// because in an uneven all-to-all it differs from node to node.
struct PlanDecision {
  /// The algorithm, which is never auto.
  shm::AlgorithmChoice choice;
  /// How many elements of each block a slice holds.
  std::uint64_t step = 0;
  /// The size of one partial as it crosses the network.
  std::uint32_t partial_bytes = 0;
  /// The largest payload that a plan puts in one frame.
  std::uint32_t frame_bytes = 0;

  bool operator==(const PlanDecision&) const = default;
  void fields(auto& codec) { codec(choice, step, partial_bytes, frame_bytes); }
};

/// Summarises the decisions of a set of nodes, each of which is identified by its lowest rank. Only
/// two decisions are kept: that of the lowest node, and that of the lowest node that differs from
/// it. The result does not depend on the order of merging.
class PlanDecisions {
 public:
  void add(shm::Rank rank, const PlanDecision& decision) { add(Entry{rank, decision}); }
  void merge(const PlanDecisions& other) {
    if (other.first_) add(*other.first_);
    if (other.different_) add(*other.different_);
  }

  bool differ() const { return first_ && different_; }
  /// If the decisions differ, returns an error that states both, and blames the higher node's rank.
  std::optional<StatusError> fault() const;

  void fields(auto& codec) { codec(first_, different_); }

 private:
  struct Entry {
    shm::Rank rank{};
    PlanDecision decision;

    void fields(auto& codec) { codec(rank, decision); }
  };

  void add(const Entry& entry);

  std::optional<Entry> first_;
  std::optional<Entry> different_;
};

}  // namespace huddle::daemon
