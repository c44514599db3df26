#pragma once

#include <deque>
#include <string>
#include <vector>

#include "base/clock.h"
#include "shm/messages/status.h"

namespace huddle::daemon {

/// What one group has done on this node. It may outlive the group.
class GroupStats {
 public:
  static constexpr std::size_t kMaxEntries = 4096;
  static constexpr std::size_t kMaxRemoteRanks = 8;

  GroupStats(const shm::Roster& roster, const Token& id, shm::Node self, std::uint32_t user);

  /// A seat has made a call.
  void note_posted(std::size_t local_rank, const shm::CallInfo& info, Time now);
  /// The group has ended, in good order if there is no cause.
  void close(const StatusError* cause);

  /// A send or a receive has ended.
  void add(const shm::TraceEntry& entry);
  /// The oldest pending collective has ended. The group's ranks called it from `first` to `last`,
  /// and the entry names the last as some node has told it.
  void complete(shm::TraceEntry entry, Time first, Time last);
  /// A seat called that collective at `own`.
  void add_lateness(std::size_t local_rank, Time first, Time own) {
    ranks_[local_rank].lateness += lateness_of(first, own, ranks_[local_rank].counted_until);
  }
  /// Ends all pending collectives.
  void abandon(huddle_status status);

  std::uint32_t user() const { return status_.user; }
  Time created() const { return created_; }
  /// When the oldest pending collective was first called.
  Time oldest_pending() const { return pending_.empty() ? kNever : pending_.front().when; }
  bool has_failed() const { return status_.state == shm::GroupStatus::State::kFailed; }
  std::size_t entries() const { return ring_.size(); }

  /// With no views. A group that has not ended is called running.
  shm::GroupStatus status(Time now) const;
  std::optional<shm::Straggler> straggler() const;
  /// With what the logbook knows of this node's ranks.
  shm::NodeView view(Time now) const;
  /// The newest entries, and then the collectives that are pending.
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

  /// A rank that is late for many pending calls is late only once.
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

  /// What a status holds that is kept up as calls end.
  shm::GroupStatus status_;
  const shm::Node self_;
  const Time created_ = Clock::now();
  Time changed_ = created_;
  /// In rank order.
  std::vector<RankStats> ranks_;
  std::uint64_t completed_ = 0;
  Time counted_until_;
  std::deque<TimedCall> pending_;
  std::vector<shm::TraceEntry> ring_;
  std::uint64_t added_ = 0;
};

}  // namespace huddle::daemon
