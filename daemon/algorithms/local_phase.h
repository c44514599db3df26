#pragma once

#include <cstdint>
#include <vector>

#include "daemon/algorithms/plan_params.h"

namespace huddle::daemon {

/// The ranks on this node, and the steps that take a collective to and from them. The algorithms
/// between nodes see one contribution and one result for the whole node.
class LocalPhase {
 public:
  explicit LocalPhase(const PlanParams& params)
      : count_(static_cast<std::uint32_t>(params.placement.ranks_on(params.node).size())),
        inputs_are_partials_(params.inputs_are_partials) {}

  std::vector<Span> inputs(Range range) const {
    return in_ranks_from(0, span(Buffer::kInput, range));
  }
  std::vector<Span> outputs(Range range) const { return in_ranks_from(0, result(range)); }

  /// The node's ranks reduced in rank order. It may take a round, and must not be written to unless
  /// it is scratch.
  Span contribution(PlanBuilder& plan, Range range) const {
    const Span partial = reduce_inputs(plan, span(Buffer::kInput, range));
    plan.end_round();
    return partial;
  }

  /// Where finished elements are sent from and received into: the first rank's output.
  static Span result(Range range) { return span(Buffer::kOutput, range); }

  /// Copies a range of `result` to the other ranks.
  void copy_result_to_others(PlanBuilder& plan, Range range) const {
    plan.copy(result(range), in_ranks_from(1, result(range)));
  }

  /// All that a guest does in an allreduce: it hands its host the contribution, and gets the
  /// result.
  void run_as_extra(PlanBuilder& plan, Node proxy, const Span& contribution) const {
    const Range all{0, contribution.count};
    plan.send(proxy, contribution);
    plan.end_round();
    plan.receive(proxy, result(all));
    plan.end_round();
    copy_result_to_others(plan, all);
  }

  /// Like `contribution`, for any place in the first rank's input, and within the current round.
  Span reduce_inputs(PlanBuilder& plan, const Span& input) const {
    if (count_ == 1 && inputs_are_partials_) return input;
    const Span partial = plan.scratch(input.count);
    plan.fold(in_ranks_from(0, input), {partial});
    return partial;
  }

  /// The same place in the buffers of seat `first` and those after it.
  std::vector<Span> in_ranks_from(std::uint32_t first, Span place) const {
    std::vector<Span> all;
    all.reserve(count_ - first);
    for (place.local_rank = first; place.local_rank < count_; ++place.local_rank)
      all.push_back(place);
    return all;
  }

 private:
  static Span span(Buffer buffer, Range range) { return {buffer, 0, 0, range.offset, range.count}; }

  std::uint32_t count_;
  bool inputs_are_partials_;
};

}  // namespace huddle::daemon
