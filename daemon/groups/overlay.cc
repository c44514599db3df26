#include "daemon/groups/overlay.h"

#include <algorithm>
#include <utility>

namespace huddle::daemon {

Overlay::Overlay(Position position) : ring_(position) {
  repair([](Node) { return false; });
  mutual_ = neighbours_;
  is_complete_ = std::cmp_equal(neighbours_.size() + 1, position.size);
}

void Overlay::repair(const std::function<bool(Node)>& has_gone) {
  for (int first = 1; first < ring_.size(); first *= 2) {
    for (const int direction : {1, -1}) {
      for (int steps = first; steps < std::min(2 * first, ring_.size()); ++steps) {
        const Node node{ring_.ahead(direction * steps)};
        if (has_gone(node)) continue;
        add(node);
        break;
      }
    }
  }
}

}  // namespace huddle::daemon
