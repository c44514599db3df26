#pragma once

#include <map>
#include <optional>
#include <vector>

#include "shm/messages/status.h"

namespace huddle::cli {

/// What the views of a group's nodes add up to. It points into the status.
struct Diagnosis {
  /// The group's oldest pending collective.
  struct Wait {
    shm::AgedCallInfo call;
    /// They have not called it. Those that are furthest behind come first.
    std::vector<shm::Rank> missing;
    /// They have, but it waits for their buffers.
    std::vector<shm::Rank> stalled;
  };

  explicit Diagnosis(const shm::GroupStatus& group);

  /// Of the nodes that have answered.
  std::map<shm::Rank, const shm::RankStatus*> ranks;
  std::vector<shm::Node> silent_nodes;
  std::optional<Wait> wait;
  /// Only one that is last often enough, and by enough, to matter.
  std::optional<shm::Straggler> straggler;
};

}  // namespace huddle::cli
