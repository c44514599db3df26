#include "daemon/algorithms/algorithms.h"

namespace huddle::daemon {

/// Dissemination barrier: once a node knows that the last d nodes (itself included) have arrived,
/// it signals the node d places ahead. So d doubles in each step.
///
/// It takes log2 P steps, rounded up, and each node sends one empty frame in each.
void dissemination_barrier(PlanBuilder& plan, const PlanParams& params) {
  const Ring ring(position_of(params));
  for (int heard = 1; heard < ring.size(); heard *= 2) {
    plan.send_signal(Node{ring.ahead(heard)});
    plan.receive_signal(Node{ring.behind(heard)});
    plan.end_round();
  }
}

}  // namespace huddle::daemon
