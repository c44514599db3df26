#include <array>

#include "daemon/algorithms/algorithms.h"

namespace huddle::daemon {

/// Chunked ring allreduce: the vector is cut into one chunk for each node, and each chunk goes
/// round the ring twice. The first pass is a reduce-scatter, and the second an allgather. Only one
/// node finishes each chunk, so all nodes get the same bits.
///
/// It takes 2(P-1) steps, and each node sends 2S(P-1)/P.
void ring_chunked_allreduce(PlanBuilder& plan, const PlanParams& params) {
  const LocalPhase local(params);
  const Ring ring(position_of(params));
  const Chunks chunks(params.count, ring.size());
  const int steps = ring.size() - 1;
  const Span own = local.contribution(plan, {0, params.count});

  // One buffer is sent while the other is received into.
  const std::array buffers{plan.scratch(chunks.longest()),
                           plan.scratch(steps > 1 ? chunks.longest() : 0)};
  Span outgoing = own.part(chunks[ring.behind(1)]);
  for (int step = 0; step < steps; ++step) {
    const Range chunk = chunks[ring.behind(step + 2)];
    const Span incoming = buffers[static_cast<std::size_t>(step % 2)].part({0, chunk.count});
    plan.send(ring.next(), outgoing);
    plan.receive(ring.previous(), incoming);
    plan.end_round();
    plan.fold({incoming, own.part(chunk)},
              step == steps - 1 ? local.outputs(chunk) : std::vector{incoming});
    plan.end_round();
    outgoing = incoming;
  }

  for (int step = 0; step < steps; ++step) {
    const Range arriving = chunks[ring.behind(step + 1)];
    plan.send(ring.next(), LocalPhase::result(chunks[ring.behind(step)]));
    plan.receive(ring.previous(), LocalPhase::result(arriving));
    plan.end_round();
    local.copy_result_to_others(plan, arriving);
  }
}

}  // namespace huddle::daemon
