// The arithmetic of who talks to whom, shared by the algorithms.
#pragma once

#include <algorithm>
#include <bit>
#include <optional>
#include <vector>

#include "daemon/algorithms/plan.h"

namespace huddle::daemon {

/// This node, among `size` nodes.
struct Position {
  int node = 0;
  int size = 1;
};

class Ring {
 public:
  explicit Ring(Position position) : me_(position.node), size_(position.size) {}

  int size() const { return size_; }
  /// The number of the node `steps` places back, for -size <= steps <= size.
  int behind(int steps) const {
    const int node = me_ - steps;
    if (node < 0) return node + size_;
    return node < size_ ? node : node - size_;
  }
  int ahead(int steps) const { return behind(-steps); }
  Node next() const { return Node{ahead(1)}; }
  Node previous() const { return Node{behind(1)}; }

 private:
  int me_;
  int size_;
};

/// A hypercube over the largest power of two of the nodes. Each node beyond it is the guest of one
/// inside: it hands its part to that host first, and is handed the result last.
struct Butterfly {
  explicit Butterfly(Position position) {
    const int inside = static_cast<int>(std::bit_floor(static_cast<unsigned>(position.size)));
    if (position.node >= inside) {
      proxy = Node{position.node - inside};
      return;
    }
    if (position.node + inside < position.size) extra = Node{position.node + inside};
    for (int bit = 1; bit < inside; bit *= 2) partners.push_back(Node{position.node ^ bit});
  }

  std::optional<Node> proxy;
  std::optional<Node> extra;
  std::vector<Node> partners;
};

/// This node's neighbours in a tree over all nodes.
struct Tree {
  /// Counting places from the root, a node's parent is at its place less the lowest set bit.
  static Tree binomial(Position position, Node root) {
    const Ring from_root({static_cast<int>(root), position.size});
    const int place = Ring(position).behind(static_cast<int>(root));
    Tree tree;
    int bit = 1;
    for (; bit < position.size && (place & bit) == 0; bit *= 2) {
      if (place + bit < position.size) tree.children.push_back(Node{from_root.ahead(place + bit)});
    }
    if (place != 0) tree.parent = Node{from_root.ahead(place - bit)};
    return tree;
  }

  /// The ring, cut just before the root.
  static Tree chain(Position position, Node root) {
    const Ring ring(position);
    Tree tree;
    if (Node{position.node} != root) tree.parent = ring.previous();
    if (ring.next() != root) tree.children.push_back(ring.next());
    return tree;
  }

  std::optional<Node> parent;
  /// Smallest subtree first.
  std::vector<Node> children;
};

/// `count` elements cut into `parts` ranges whose lengths differ by at most one. No range is
/// longer for a smaller count, so a call's last slice needs no peer that its first did not.
class Chunks {
 public:
  Chunks(std::uint64_t count, int parts)
      : least_(count / static_cast<unsigned>(parts)),
        longer_(count % static_cast<unsigned>(parts)) {}

  Range operator[](int part) const {
    const auto i = static_cast<std::uint64_t>(part);
    return {i * least_ + std::min(i, longer_), least_ + (i < longer_ ? 1 : 0)};
  }
  std::uint64_t longest() const { return (*this)[0].count; }

 private:
  std::uint64_t least_;
  std::uint64_t longer_;
};

}  // namespace huddle::daemon
