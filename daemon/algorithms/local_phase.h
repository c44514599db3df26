#pragma once

#include <cstdint>
#include <vector>

#include "daemon/algorithms/plan_params.h"

namespace huddle::daemon {

/// The intra-node phases of a collective: reducing the inputs of this node's ranks, and copying a
/// result to their outputs. With it, an algorithm between nodes sees one contribution and one
/// result for the whole node.
class LocalPhase {
 public:
  explicit LocalPhase(const PlanParams& params)
      : count_(static_cast<std::uint32_t>(params.placement.ranks_on(params.node).size())),
        inputs_are_partials_(params.inputs_are_partials) {}

  std::vector<Span> inputs(Range range) const {
    return in_ranks_from(0, span(Buffer::kInput, range));
  }
  std::vector<Span> outputs(Range range) const { return in_ranks_from(0, result(range)); }

  /// Reduces the inputs of the node's ranks, in rank order, and ends the round. Returns where the
  /// partial lies. That may be a lone rank's input, so write to it only if it is in scratch.
  Span contribution(PlanBuilder& plan, Range range) const {
    const Span partial = reduce_inputs(plan, span(Buffer::kInput, range));
    plan.end_round();
    return partial;
  }

  /// Where finished elements are sent from and received into: the output of local rank 0.
  static Span result(Range range) { return span(Buffer::kOutput, range); }

  /// Copies a range of `result` to the outputs of the node's other ranks.
  void copy_result_to_others(PlanBuilder& plan, Range range) const {
    plan.copy(result(range), in_ranks_from(1, result(range)));
  }

  /// The whole part of an extra node in an allreduce: it sends its contribution to its proxy, and
  /// receives the result.
  void run_as_extra(PlanBuilder& plan, Node proxy, const Span& contribution) const {
    const Range all{0, contribution.count};
    plan.send(proxy, contribution);
    plan.end_round();
    plan.receive(proxy, result(all));
    plan.end_round();
    copy_result_to_others(plan, all);
  }

  /// Like `contribution`, but for any span of local rank 0's input, and without ending the round.
  Span reduce_inputs(PlanBuilder& plan, const Span& input) const {
    if (count_ == 1 && inputs_are_partials_) return input;
    const Span partial = plan.scratch(input.count);
    plan.fold(in_ranks_from(0, input), {partial});
    return partial;
  }

  /// The same span in the buffers of local rank `first` and of all later local ranks.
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
