#include "daemon/algorithms/allreduce.h"

namespace huddle::daemon {

// Partners swap all that they have, and both put the lower node's part first, so they get the same
// bits.
void recursive_doubling(PlanBuilder& plan, Position position, const Seats& seats,
                        std::uint64_t count) {
  const Butterfly butterfly(position);
  const Range all{0, count};
  Span own = seats.contribution(plan, all);

  if (butterfly.host) {
    plan.send(*butterfly.host, own);
    plan.end_round();
    plan.receive(*butterfly.host, Seats::result(all));
    plan.end_round();
    seats.spread(plan, all);
    return;
  }

  const Span incoming = plan.scratch(count);
  const auto absorb = [&](Node peer) {
    plan.receive(peer, incoming);
    plan.end_round();
    std::vector parts{own, incoming};
    if (peer < Node{position.node}) std::swap(parts[0], parts[1]);
    if (peer == butterfly.partners.back()) {
      plan.fold(std::move(parts), seats.outputs(all));
    } else {
      if (own.buffer != Buffer::kScratch) own = plan.scratch(count);
      plan.fold(std::move(parts), {own});
    }
    plan.end_round();
  };

  if (butterfly.guest) absorb(*butterfly.guest);
  for (const Node partner : butterfly.partners) {
    plan.send(partner, own);
    absorb(partner);
  }
  if (butterfly.guest) plan.send(*butterfly.guest, Seats::result(all));
}

}  // namespace huddle::daemon
