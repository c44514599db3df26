#include <array>

#include "daemon/algorithms/algorithms.h"

namespace huddle::daemon {

/// Unchunked ring allreduce: each node's whole contribution goes round the ring, and every node
/// reduces them all. A node sends its own only after it has passed on those of the lower nodes. So
/// the contributions arrive everywhere in node order, and can be reduced as they come. All nodes
/// get the same bits, and none holds more than four vectors.
///
/// It takes 3(P-1) steps, or 2 on two nodes, and each node sends S(P-1).
void ring_allreduce(PlanBuilder& plan, const PlanParams& params) {
  const LocalPhase local(params);
  const Ring ring(position_of(params));
  const Range all{0, params.count};
  const Span own = local.contribution(plan, all);

  // One buffer is passed on and reduced while the other is received into.
  const Span sum = plan.scratch(all.count);
  const std::array buffers{plan.scratch(ring.size() > 2 ? all.count : 0), plan.scratch(all.count)};
  const auto part_of = [&](int origin) {
    if (Node{origin} == params.node) return own;
    return origin == 0 ? sum : buffers[static_cast<std::size_t>(origin % 2)];
  };

  const int last = ring.size() - 1;
  Span so_far = part_of(0);
  for (int origin = 0; origin <= last; ++origin) {
    if (Node{origin} != params.node) plan.receive(ring.previous(), part_of(origin));
    plan.end_round();
    if (Node{origin} != ring.next()) plan.send(ring.next(), part_of(origin));
    if (origin != 0 && origin != last) {
      plan.fold({so_far, part_of(origin)}, {sum});
      so_far = sum;
    }
  }
  // In an in-place call, the last node is still sending from an output, so that round must end
  // first.
  plan.end_round();
  plan.fold({so_far, part_of(last)}, local.outputs(all));
}

}  // namespace huddle::daemon
