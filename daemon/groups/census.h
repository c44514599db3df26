#pragma once

#include <optional>
#include <vector>

#include "daemon/control/messages.h"

namespace huddle::daemon {

/// How the nodes of a failed group agree on its survivors, while more of them may fail.
///
/// Each node keeps the set of ranks that are out, which only grows, adds what the others report,
/// and reports it anew on every change. A node that has all of its ranks out is no longer heard. A
/// node decides when every other that is left has settled its own ranks and reported the same set.
/// It then says that this is final, and whoever hears that adopts it and says the same.
///
/// Two nodes that hear each other cannot decide differently. Deciding on a set takes the other's
/// report of it, and neither reports anything after its decision.
class Census {
 public:
  Census(const shm::Roster& roster, shm::Node self);

  void exclude(shm::Rank rank);
  void exclude(shm::Node node);
  /// Each of this node's ranks has asked to go on, or is out.
  void settle();
  void hear(shm::Node from, const Headcount& theirs);

  /// What to tell all other nodes, if anything has changed. This is where it decides.
  std::optional<Headcount> take_news();

  bool is_out(shm::Rank rank) const { return out_[index(rank)]; }
  bool is_out(shm::Node node) const { return left_on_[index(node)] == 0; }
  /// It has decided, or this node has nobody left to decide for.
  bool is_over() const { return decided_ || is_out(self_); }
  std::vector<shm::Rank> survivors() const { return ranks_that_are(/*out=*/false); }

 private:
  std::vector<shm::Rank> ranks_that_are(bool out) const;
  void mark(shm::Rank rank);

  const shm::Roster& roster_;
  const shm::Node self_;
  std::vector<bool> out_;
  std::size_t out_count_ = 0;
  /// By node.
  std::vector<std::size_t> left_on_;
  /// The size of the set in its last report, once it has settled. That set is within this node's,
  /// so equal sizes mean equal sets.
  std::vector<std::optional<std::size_t>> reported_;
  bool settled_ = false;
  bool decided_ = false;
  bool has_news_ = true;
};

}  // namespace huddle::daemon
