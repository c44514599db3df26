// Ensures that only one set of survivors goes on after `shrink_group`. The caller names the
// survivors, so two sides that both reach the store could each exclude the other. One key in the
// store decides between them: the first side to write its members there is the parent group's
// successor.
#pragma once

#include <chrono>
#include <torch/csrc/distributed/c10d/Store.hpp>

#include "python/pytorch/group_identity.h"

namespace huddle::pytorch {

/// Removes the successor's key that an earlier group with this identity has left in the store. Rank
/// 0 calls this before the group's join, and so before any member can shrink the group.
void forget_successor(c10d::Store& store, const GroupIdentity& group);

/// Decides, on one survivor, whether its side becomes the successor of `parent`. All ranks here are
/// global ranks.
class ShrinkArbiter {
 public:
  ShrinkArbiter(c10d::Store& store, const GroupIdentity& parent, std::vector<int> survivors,
                int own_rank);

  /// Called repeatedly while the survivors join. Throws if another side has gone on, because a rank
  /// that they are waiting for may be on that side, and would never come. If the survivors are a
  /// majority, this also sends the heartbeat that tells other sides to keep waiting.
  void poll();

  /// Throws unless the survivors may go on. Each calls this only once they have all joined, so that
  /// a side that counts on a dead rank never wins. Ctrl-C ends the wait.
  void claim(std::chrono::milliseconds timeout);

 private:
  using Clock = std::chrono::steady_clock;

  void send_heartbeat();
  void yield_to_a_majority(std::chrono::milliseconds timeout) const;
  bool is_excluded_by(const std::string& heartbeat) const;
  void refuse_unless_successor(const std::string& successor) const;
  [[noreturn]] void refuse(const std::string& reason) const;

  c10d::Store& store_;
  const GroupIdentity& parent_;
  const std::vector<int> survivors_;
  const int own_rank_;
  const std::string successor_key_;
  const std::string heartbeat_key_;
  const bool is_majority_;
  Clock::time_point next_heartbeat_;
};

}  // namespace huddle::pytorch
