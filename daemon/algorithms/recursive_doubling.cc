#include <utility>

#include "daemon/algorithms/algorithms.h"

namespace huddle::daemon {

/// Recursive-doubling allreduce: in each step, two partners swap their whole partials and both
/// reduce them. Both put the lower node's partial first, so that they get the same bits.
///
/// It takes log2 P steps, rounded down, and 2 more unless P is a power of two. A node sends at most
/// S in each step.
void recursive_doubling_allreduce(PlanBuilder& plan, const PlanParams& params) {
  const LocalPhase local(params);
  const Position position = position_of(params);
  const std::uint64_t count = params.count;
  const Butterfly butterfly(position);
  const Range all{0, count};
  Span own = local.contribution(plan, all);
  if (butterfly.proxy) return local.run_as_extra(plan, *butterfly.proxy, own);

  const Span incoming = plan.scratch(count);
  const auto absorb = [&](Node peer) {
    plan.receive(peer, incoming);
    plan.end_round();
    std::vector parts{own, incoming};
    if (peer < Node{position.node}) std::swap(parts[0], parts[1]);
    if (peer == butterfly.partners.back()) {
      plan.fold(std::move(parts), local.outputs(all));
    } else {
      if (own.buffer != Buffer::kScratch) own = plan.scratch(count);
      plan.fold(std::move(parts), {own});
    }
    plan.end_round();
  };

  if (butterfly.extra) absorb(*butterfly.extra);
  for (const Node partner : butterfly.partners) {
    plan.send(partner, own);
    absorb(partner);
  }
  if (butterfly.extra) plan.send(*butterfly.extra, LocalPhase::result(all));
}

}  // namespace huddle::daemon
