#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "daemon/algorithms/algorithms.h"

namespace huddle::daemon {
namespace {

/// The nodes whose numbers differ from this node's in one digit only, and the range of elements
/// that they reduce together. A member is known by its value of that digit.
struct Subgroup {
  int size = 0;
  /// This node's value of the digit.
  int me = 0;
  /// The node number of member 0, and the difference between consecutive members' node numbers.
  int first = 0;
  int stride = 1;
  Range range;

  Node node(int member) const { return Node{first + member * stride}; }
  /// The range that a member reduces.
  Range part(int member) const {
    const Range chunk = Chunks(range.count, size)[member];
    return {range.offset + chunk.offset, chunk.count};
  }
  /// The member `steps` places after this node. Each member sends in this order, so that they do
  /// not all send to the same one first.
  int ahead(int steps) const { return (me + steps) % size; }
};

/// This node's position in the cube. The cube holds as many nodes as can be numbered in `base`, if
/// the top digit may use a smaller base. That is more than half of all nodes, so each extra node
/// outside the cube can have a proxy of its own inside it, as in Butterfly.
struct Cube {
  Cube(Position position, int base, Range range) {
    int top_weight = 1;
    while (top_weight <= position.size / base) top_weight *= base;
    const int inside = position.size - position.size % top_weight;
    if (position.node >= inside) {
      proxy = Node{position.node - inside};
      return;
    }
    if (position.node + inside < position.size) extra = Node{position.node + inside};
    for (int stride = 1; stride < inside; stride *= base) {
      const int size = std::min(base, inside / stride);
      const int me = position.node / stride % size;
      subgroups.push_back({size, me, position.node - me * stride, stride, range});
      range = subgroups.back().part(me);
    }
  }

  std::optional<Node> proxy;
  std::optional<Node> extra;
  /// One subgroup for each digit, lowest first. The range of each is this node's part of the range
  /// before it.
  std::vector<Subgroup> subgroups;
};

/// One step of the reduce-scatter. Sends each member its part of `own`, which covers the subgroup's
/// range. Returns all members' partials of this node's part, in node order.
std::vector<Span> swap_partials(PlanBuilder& plan, const Subgroup& subgroup, const Span& own) {
  const auto own_part = [&](int member) {
    const Range part = subgroup.part(member);
    return own.part({part.offset - subgroup.range.offset, part.count});
  };
  std::vector partials(static_cast<std::size_t>(subgroup.size), own_part(subgroup.me));
  for (int step = 1; step < subgroup.size; ++step) {
    const int member = subgroup.ahead(step);
    Span& incoming = partials[static_cast<std::size_t>(member)];
    incoming = plan.scratch(incoming.count);
    plan.send(subgroup.node(member), own_part(member));
    plan.receive(subgroup.node(member), incoming);
  }
  plan.end_round();
  return partials;
}

/// One step of the allgather: the members swap their finished parts. The copies to this node's
/// other ranks are left in the open round, so that they overlap the next step.
void swap_results(PlanBuilder& plan, const Subgroup& subgroup, const LocalPhase& local) {
  for (int step = 1; step < subgroup.size; ++step) {
    const int member = subgroup.ahead(step);
    plan.send(subgroup.node(member), LocalPhase::result(subgroup.part(subgroup.me)));
    plan.receive(subgroup.node(member), LocalPhase::result(subgroup.part(member)));
  }
  plan.end_round();
  const Range mine = subgroup.part(subgroup.me);
  const std::uint64_t after = mine.offset + mine.count;
  local.copy_result_to_others(plan, {subgroup.range.offset, mine.offset - subgroup.range.offset});
  local.copy_result_to_others(plan, {after, subgroup.range.offset + subgroup.range.count - after});
}

void allreduce_in_base(PlanBuilder& plan, const PlanParams& params, int base) {
  const LocalPhase local(params);
  const Range all{0, params.count};
  const Cube cube(position_of(params), base, all);
  Span own = local.contribution(plan, all);
  if (cube.proxy) return local.run_as_extra(plan, *cube.proxy, own);

  if (cube.extra) {
    const Span incoming = plan.scratch(all.count);
    plan.receive(*cube.extra, incoming);
    plan.end_round();
    plan.fold({own, incoming}, {incoming});
    plan.end_round();
    own = incoming;
  }

  for (const Subgroup& subgroup : cube.subgroups) {
    std::vector<Span> partials = swap_partials(plan, subgroup, own);
    own = partials[static_cast<std::size_t>(subgroup.ahead(1))];
    const bool finishes = &subgroup == &cube.subgroups.back();
    plan.fold(std::move(partials),
              finishes ? local.outputs(subgroup.part(subgroup.me)) : std::vector{own});
    plan.end_round();
  }

  for (auto subgroup = cube.subgroups.rbegin(); subgroup != cube.subgroups.rend(); ++subgroup) {
    swap_results(plan, *subgroup, local);
  }
  if (cube.extra) plan.send(*cube.extra, LocalPhase::result(all));
}

}  // namespace

/// BCube allreduce: a reduce-scatter and then an allgather, each with one step for each digit of
/// the nodes' numbers in the chosen base. In a step of the first, each subgroup splits its range
/// and every member reduces one part. In the second, the same subgroups swap the finished parts, in
/// the reverse order.
///
/// With Q nodes in the cube, it takes 2 log Q steps (in that base, rounded up), and each node sends
/// 2S(Q-1)/Q. Extra nodes add 2 steps, and their proxies send S more.
void bcube_allreduce(PlanBuilder& plan, const PlanParams& params) {
  allreduce_in_base(plan, params, params.choice.base);
}

/// Halving-doubling allreduce (Rabenseifner's algorithm): BCube in base 2, at the same cost.
void halving_doubling_allreduce(PlanBuilder& plan, const PlanParams& params) {
  allreduce_in_base(plan, params, 2);
}

}  // namespace huddle::daemon
