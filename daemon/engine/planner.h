#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "daemon/datapath/group_layout.h"
#include "daemon/engine/executor.h"

namespace huddle::daemon {

/// Cuts a group's calls into slices, and makes a plan for each slice. Programs repeat their calls,
/// so it caches the plans.
class Planner {
 public:
  explicit Planner(const GroupLayout& group) : group_(group) {}

  /// Decides how a call is sliced. It also sets the call's algorithm and size, and adds these
  /// decisions to the call's summary.
  CallLayout lay_out(NodeCall& call) const;
  /// A call's slices must be planned in order, and before those of the next call.
  std::shared_ptr<const Plan> plan(const NodeCall& call, const CallLayout& layout,
                                   std::uint32_t slice);

 private:
  struct CachedPlan {
    /// The call's signature, but with the slice's count and the chosen algorithm.
    shm::Signature signature;
    std::vector<RankLocations> locations;
    std::shared_ptr<const Plan> plan;
  };

  /// What is kept from one slice of an uneven call to the next.
  struct CurrentCall {
    std::uint64_t number = UINT64_MAX;
    std::optional<Exchange> exchange;
    /// The last plan, which holds until a block ends: for the slices below `valid_until`.
    std::shared_ptr<const Plan> plan;
    std::uint64_t valid_until = 0;
  };

  /// If any buffer is on a GPU, this also fills in `layout.locations`.
  shm::Slicing choose_slicing(const NodeCall& call, CallLayout& layout) const;
  PlanParams params_for(const NodeCall& call, const CallLayout& layout, std::uint32_t slice);

  const GroupLayout& group_;
  /// The most recently used plan comes first.
  std::vector<CachedPlan> cache_;
  CurrentCall current_;
};

}  // namespace huddle::daemon
