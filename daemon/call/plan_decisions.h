#pragma once

#include <cstdint>
#include <optional>

#include "base/error.h"
#include "shm/collective/signature.h"
#include "shm/messages/roster.h"

namespace huddle::daemon {

/// What a node's planner decided about a call. The nodes' plans fit together only if it is equal on
/// all of them. The number of slices is not here, because in an uneven all-to-all each node has its
/// own.
struct PlanDecision {
  /// Never auto.
  shm::AlgorithmChoice choice;
  /// How many elements of each block a slice holds.
  std::uint64_t step = 0;
  /// The width in which a partial result crosses the network.
  std::uint32_t partial_bytes = 0;
  /// The most that a plan puts in one frame.
  std::uint32_t frame_bytes = 0;

  bool operator==(const PlanDecision&) const = default;
  void fields(auto& codec) { codec(choice, step, partial_bytes, frame_bytes); }
};

/// The choices of some of a group's nodes, each known by its lowest rank. Only two are kept: the
/// first node's, and the first that differs from it. They are the same in any order of merging.
class PlanDecisions {
 public:
  void add(shm::Rank rank, const PlanDecision& decision) { add(Entry{rank, decision}); }
  void merge(const PlanDecisions& other) {
    if (other.first_) add(*other.first_);
    if (other.different_) add(*other.different_);
  }

  bool differ() const { return first_ && different_; }
  /// If they differ, the error that gives both. It blames the later node's rank.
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
