#pragma once

#include <memory>
#include <vector>

#include "daemon/datapath/group_layout.h"
#include "daemon/engine/executor.h"

namespace huddle::daemon {

/// Turns a group's calls into slices and plans. Programs repeat their calls, so it keeps plans.
class Planner {
 public:
  explicit Planner(const GroupLayout& layout) : layout_(layout) {}

  /// Also settles the call's method and size, and puts what it chose in the call's tally.
  Layout lay_out(Call& call) const;
  std::shared_ptr<const Plan> plan(const Call& call, const Layout& layout, std::uint32_t slice);

 private:
  struct Kept {
    /// Of the slice, with the method that was chosen.
    shm::Signature signature;
    std::vector<RankLocations> residences;
    std::shared_ptr<const Plan> plan;
  };

  /// Also notes in `layout` where the buffers are, if any is on a GPU.
  shm::Slicing cut(const Call& call, Layout& layout) const;
  PlanParams pose(const Call& call, const Layout& layout, std::uint32_t slice) const;

  const GroupLayout& layout_;
  /// The last one used comes first.
  std::vector<Kept> kept_;
};

}  // namespace huddle::daemon
