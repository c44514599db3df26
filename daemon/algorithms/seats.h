#pragma once

#include <cstdint>
#include <vector>

#include "daemon/algorithms/plan.h"

namespace huddle::daemon {

/// The ranks on this node, and the steps that take a collective to and from them. The algorithms
/// between nodes see one contribution and one result for the whole node.
struct Seats {
  std::uint32_t count = 1;
  /// Whether an input can stand for a partial, so that a lone rank's is sent without a copy.
  bool inputs_are_partials = true;

  std::vector<Span> inputs(Range range) const { return spans(Buffer::kInput, range, 0); }
  std::vector<Span> outputs(Range range) const { return spans(Buffer::kOutput, range, 0); }

  /// The node's ranks reduced in rank order. It may take a round, and must not be written to.
  Span contribution(PlanBuilder& plan, Range range) const {
    if (count == 1 && inputs_are_partials) return inputs(range).front();
    const Span partial = plan.scratch(range.count);
    plan.fold(inputs(range), {partial});
    plan.end_round();
    return partial;
  }

  /// Where finished elements are sent from and received into: the first rank's output.
  static Span result(Range range) { return {Buffer::kOutput, 0, 0, range.offset, range.count}; }

  /// Copies a range of `result` to the other ranks.
  void spread(PlanBuilder& plan, Range range) const {
    plan.copy(result(range), spans(Buffer::kOutput, range, 1));
  }

 private:
  std::vector<Span> spans(Buffer buffer, Range range, std::uint32_t first) const {
    std::vector<Span> all;
    for (std::uint32_t seat = first; seat < count; ++seat) {
      all.push_back({buffer, seat, 0, range.offset, range.count});
    }
    return all;
  }
};

}  // namespace huddle::daemon
