#pragma once

#include <functional>
#include <set>
#include <vector>

#include "daemon/algorithms/topology.h"

namespace huddle::daemon {

/// The nodes to which this one passes on what it hears of a group: its *neighbours*.
///
/// At first they are those whose numbers differ from its own by a power of two, round the ring.
/// That is a binomial graph. A node has under 2 log2 N neighbours and reaches any other in log2 N
/// steps, and the partners of the butterfly, the ring and the binomial tree are all among them.
///
/// When a neighbour has gone, the next node beyond it takes its place, up to the next power of two.
/// Those ranges cover the whole ring, so every node has the nearest one that remains on each side,
/// and the graph stays connected whichever nodes have gone.
class Overlay {
 public:
  explicit Overlay(Position position);

  /// They include those that have gone.
  const std::set<Node>& neighbours() const { return neighbours_; }
  /// Whether all nodes were each other's neighbours from the start.
  bool is_complete() const { return is_complete_; }
  /// Whether this node is known to be that one's neighbour too.
  bool is_mutual(Node node) const { return mutual_.contains(node); }

  /// These two return whether the neighbour is new.
  bool add(Node node) { return neighbours_.insert(node).second; }
  bool add_mutual(Node node) {
    mutual_.insert(node);
    return add(node);
  }
  /// Replaces the neighbours that have gone.
  void repair(const std::function<bool(Node)>& has_gone);

 private:
  const Ring ring_;
  std::set<Node> neighbours_;
  std::set<Node> mutual_;
  bool is_complete_;
};

}  // namespace huddle::daemon
