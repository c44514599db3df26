#pragma once

#include <deque>
#include <string>
#include <vector>

#include "base/clock.h"
#include "shm/messages/status.h"

namespace huddle::daemon {

/// What one group has done on this node: its totals, its ranks' lateness, and a ring of its latest
/// calls. It may outlive the group.
class GroupStats {
 public:
  static constexpr std::size_t kMaxEntries = 4096;
  static constexpr std::size_t kMaxRemoteRanks = 8;

  GroupStats(const shm::Roster& roster, const Token& id, shm::Node self, std::uint32_t user);

  /// A local rank has posted a call.
  void note_posted(std::size_t local_rank, const shm::CallInfo& info, Time now);
  /// The group has ended. A null cause means that it ended in good order.
  void close(const StatusError* cause);

  /// Records a call that has ended. Collectives come here through `complete` or `abandon`.
  void add(const shm::TraceEntry& entry);
  /// The oldest pending collective has ended. The group's ranks called it between `first` and
  /// `last`. The entry's `rank` is the last to call, which may come from another node and is
  /// checked.
  void complete(shm::TraceEntry entry, Time first, Time last);
  /// A local rank called the oldest pending collective at `own`.
  void add_lateness(std::size_t local_rank, Time first, Time own) {
    ranks_[local_rank].lateness += lateness_of(first, own, ranks_[local_rank].counted_until);
  }
  /// Records all pending collectives as failed.
  void abandon(huddle_status status);

  std::uint32_t user() const { return status_.user; }
  Time created() const { return created_; }
  /// When the oldest pending collective was first called.
  Time oldest_pending() const { return pending_.empty() ? kNever : pending_.front().when; }
  bool has_failed() const { return status_.state == shm::GroupStatus::State::kFailed; }
  std::size_t entries() const { return ring_.size(); }

  /// The status without views. A group that has not ended is reported as running.
  shm::GroupStatus status(Time now) const;
  std::optional<shm::Straggler> straggler() const;
  /// This node's view, without what only the live group knows: links, p2p requests, and which ranks
  /// have stalled or gone.
  shm::NodeView view(Time now) const;
  /// The newest entries, oldest first, followed by the collectives that are pending.
  std::vector<shm::TraceEntry> trace(std::size_t most) const;

 private:
  struct TimedCall {
    shm::CallInfo info;
    Time when;

    shm::AgedCallInfo at(Time now) const { return {info, (now - when).count()}; }
    shm::TraceEntry until(Time now, huddle_status status) const {
      return {info, when.time_since_epoch().count(), (now - when).count(), {}, status};
    }
  };
  struct RankStats {
    shm::Rank rank{};
    std::uint64_t collectives = 0;
    std::int64_t lateness = 0;
    Time counted_until;
    std::optional<TimedCall> last;
  };

  /// Each moment counts only once, even if the rank is late for many pending calls.
  static std::int64_t lateness_of(Time first, Time own, Time& counted_until) {
    const Time from = std::max(first, counted_until);
    counted_until = std::max(own, from);
    return (counted_until - from).count();
  }
  shm::Totals recent() const;

  const shm::TraceEntry& back(std::size_t steps) const {
    return ring_[(added_ - 1 - steps) % kMaxEntries];
  }
  void blame_remote(shm::Rank rank, std::int64_t lateness);

  /// The fields of the status that are kept up to date as calls end.
  shm::GroupStatus status_;
  const shm::Node self_;
  const Time created_ = Clock::now();
  Time changed_ = created_;
  /// By local rank, and so in rank order.
  std::vector<RankStats> ranks_;
  std::uint64_t completed_ = 0;
  Time counted_until_;
  std::deque<TimedCall> pending_;
  std::vector<shm::TraceEntry> ring_;
  std::uint64_t added_ = 0;
};

}  // namespace huddle::daemon
