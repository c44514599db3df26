#pragma once

#include <memory>
#include <vector>

#include "daemon/datapath/group_layout.h"
#include "daemon/engine/executor.h"

namespace huddle::daemon {

/// Turns a group's calls into slices and plans. Programs repeat their calls, so it keeps plans.
class Planner {
 public:
  explicit Planner(const GroupLayout& group) : group_(group) {}

  /// Also settles the call's method and size, and puts what it chose in the call's tally.
  CallLayout lay_out(NodeCall& call) const;
  std::shared_ptr<const Plan> plan(const NodeCall& call, const CallLayout& layout,
                                   std::uint32_t slice);

 private:
  struct CachedPlan {
    /// Of the slice, with the method that was chosen.
    shm::Signature signature;
    std::vector<RankLocations> locations;
    std::shared_ptr<const Plan> plan;
  };

  /// Also notes in `layout` where the buffers are, if any is on a GPU.
  shm::Slicing choose_slicing(const NodeCall& call, CallLayout& layout) const;
  PlanParams params_for(const NodeCall& call, const CallLayout& layout, std::uint32_t slice) const;

  const GroupLayout& group_;
  /// The last one used comes first.
  std::vector<CachedPlan> cache_;
};

}  // namespace huddle::daemon
