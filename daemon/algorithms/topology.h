// The rings, hypercubes and trees that tell an algorithm which nodes are its peers.
#pragma once

#include <algorithm>
#include <bit>
#include <optional>
#include <vector>

#include "daemon/algorithms/plan.h"

namespace huddle::daemon {

/// This node's number, and the number of nodes.
struct Position {
  int node = 0;
  int size = 1;
};

/// All nodes in a ring, in the order of their numbers, as seen from this node.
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

/// This node's position in a hypercube, whose size is the largest power of two that the nodes can
/// fill. Each extra node outside the hypercube has a proxy inside it. The extra node sends its data
/// to the proxy before the exchange, and gets the result from it afterwards.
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

  /// Set if this is an extra node.
  std::optional<Node> proxy;
  /// Set if this node is the proxy of an extra node.
  std::optional<Node> extra;
  /// This node's partner in each step. An extra node has none.
  std::vector<Node> partners;
};

/// This node's neighbours in a tree over all nodes.
struct Tree {
  /// A binomial tree. With the nodes numbered from the root, clearing the lowest set bit of a
  /// node's number gives its parent.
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

  /// A chain that starts at the root and follows the ring.
  static Tree chain(Position position, Node root) {
    const Ring ring(position);
    Tree tree;
    if (Node{position.node} != root) tree.parent = ring.previous();
    if (ring.next() != root) tree.children.push_back(ring.next());
    return tree;
  }

  std::optional<Node> parent;
  /// The child with the smallest subtree comes first.
  std::vector<Node> children;
};

/// Cuts `count` elements into `parts` ranges whose lengths differ by at most one. A smaller count
/// never makes a range longer, so a call's last slice needs no peer that its first slice did not.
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
