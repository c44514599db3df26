// Only one side of a cut may go on. In `shrink_group` the caller names the survivors, so two sides
// that both reach the store can each exclude the other. One key of the parent group decides between
// them: the first side to write its members there is the parent's successor.
#pragma once

#include <chrono>
#include <torch/csrc/distributed/c10d/Store.hpp>

#include "python/native/group_identity.h"

namespace huddle::pytorch {

/// Removes the key that an earlier group of this identity has left. Rank 0 calls this before the
/// group's join, and so before any member can shrink it.
void forget_successor(c10d::Store& store, const GroupIdentity& group);

/// One survivor's part in its side's bid to succeed `parent`. Ranks are global.
class ShrinkArbiter {
 public:
  ShrinkArbiter(c10d::Store& store, const GroupIdentity& parent, std::vector<int> survivors,
                int own_rank);

  /// For each turn of the survivors' join. Throws if another side has gone on, since a rank that
  /// they wait for may be on that side, and would never come. A majority also tells the other sides
  /// that it is still gathering.
  void poll();

  /// Throws unless the survivors may go on. Each of them calls this once they have all joined, so
  /// that a list with a dead rank in it never takes the place. It answers signals while it waits.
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
