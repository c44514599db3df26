#pragma once

#include <algorithm>
#include <vector>

#include "daemon/algorithms/plan_params.h"
#include "daemon/net/frame.h"
#include "daemon/sharing/fair_queue.h"

namespace huddle::daemon {

/// The constants that were fixed when a group was formed, and this node's number in the group.
struct GroupLayout {
  Placement placement;
  Node node{};
  std::vector<shm::Rule> rules;
  bool wide_partials = false;
  Share share;
  bool narrow_partials = false;

  /// A float16 partial can overflow even though the result would not, so it is kept as float32 by
  /// default. bfloat16 has the range of float32, so it is widened only on request.
  bool has_wide_partials(huddle_dtype dtype) const {
    return dtype == HUDDLE_FLOAT16 ? !narrow_partials : wide_partials;
  }

  const std::vector<Rank>& own_ranks() const { return placement.ranks_on(node); }

  /// The size of a slice, and so of a staging slot. It is the same on all of the group's nodes.
  std::size_t slot_bytes() const {
    // A ring cuts a slice into one chunk for each node, and each chunk should fill a frame. A
    // collective on blocks cuts it into one subslot for each rank.
    const auto for_nodes = static_cast<std::size_t>(placement.nodes()) * kMaxFrameBytes;
    const auto for_ranks = static_cast<std::size_t>(placement.ranks()) * (64 << 10);
    return std::min<std::size_t>(std::max(for_nodes, for_ranks), 4 << 20);
  }
};

}  // namespace huddle::daemon
