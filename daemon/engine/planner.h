#pragma once

#include <map>
#include <memory>
#include <tuple>

#include "daemon/algorithms/topology.h"
#include "daemon/engine/executor.h"

namespace huddle::daemon {

/// Where one node stands in one group.
struct Placement {
  Position position;
  std::uint32_t seats = 1;
  std::uint32_t ranks = 1;

  /// The size of a slice, and so of a staging slot. It is the same on all of the group's nodes.
  std::size_t slot_bytes() const;
};

/// Turns a group's calls into slices and plans. Programs repeat their calls, so it keeps plans.
class Planner {
 public:
  explicit Planner(const Placement& placement) : placement_(placement) {}

  /// Also settles the call's algorithm.
  Layout lay_out(Call& call) const;
  std::shared_ptr<const Plan> plan(const Call& call, const Layout& layout, std::uint32_t slice);

 private:
  using Key = std::tuple<huddle_algorithm, huddle_dtype, huddle_op, std::uint64_t>;

  const Placement placement_;
  std::map<Key, std::shared_ptr<const Plan>> plans_;
};

}  // namespace huddle::daemon
