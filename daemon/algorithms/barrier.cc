#include "daemon/algorithms/algorithms.h"

namespace huddle::daemon {

/// A node that has heard from the last d nodes, itself included, tells the node d ahead.
/// log2 P steps, rounded up; each node sends an empty frame in each.
void dissemination_barrier(PlanBuilder& plan, const PlanParams& params) {
  const Ring ring(position_of(params));
  for (int heard = 1; heard < ring.size(); heard *= 2) {
    plan.send_signal(Node{ring.ahead(heard)});
    plan.receive_signal(Node{ring.behind(heard)});
    plan.end_round();
  }
}

}  // namespace huddle::daemon
