#include "daemon/algorithms/allreduce.h"

namespace huddle::daemon {

void allreduce(PlanBuilder& plan, huddle_algorithm algorithm, Position position, const Seats& seats,
               std::uint64_t count) {
  if (position.size == 1) {
    plan.fold(seats.inputs({0, count}), seats.outputs({0, count}));
  } else if (algorithm == HUDDLE_ALGORITHM_RECURSIVE_DOUBLING) {
    recursive_doubling(plan, position, seats, count);
  } else {
    ring_chunked(plan, position, seats, count);
  }
}

huddle_algorithm choose_allreduce(std::uint64_t bytes, int nodes) {
  // Two nodes send the same bytes either way, and the ring saves only half of the folding.
  const std::uint64_t latency_bound = nodes == 2 ? 256 << 10 : 64 << 10;
  return bytes <= latency_bound ? HUDDLE_ALGORITHM_RECURSIVE_DOUBLING
                                : HUDDLE_ALGORITHM_RING_CHUNKED;
}

}  // namespace huddle::daemon
