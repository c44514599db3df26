#pragma once

#include <map>
#include <optional>
#include <vector>

#include "shm/messages/status.h"

namespace huddle::cli {

/// Combines the nodes' views of a group. It holds pointers into the GroupStatus.
struct GroupDiagnosis {
  /// The group's oldest pending collective.
  struct Wait {
    shm::AgedCallInfo call;
    /// The ranks that have not called it, with those that are furthest behind first.
    std::vector<shm::Rank> missing;
    /// The ranks that have called it, but whose buffers are not ready.
    std::vector<shm::Rank> stalled;
  };

  explicit GroupDiagnosis(const shm::GroupStatus& group);

  /// The ranks on the nodes that have answered.
  std::map<shm::Rank, const shm::RankStatus*> ranks;
  std::vector<shm::Node> silent_nodes;
  std::optional<Wait> wait;
};

}  // namespace huddle::cli
