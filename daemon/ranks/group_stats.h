#pragma once

#include <deque>
#include <string>
#include <vector>

#include "base/clock.h"
#include "daemon/ranks/call_log.h"
#include "shm/messages/status.h"

namespace huddle::daemon {

/// What one group has done on this node: its totals, its ranks' lateness, and a log of its latest
/// calls. It may outlive the group.
class GroupStats {
 public:
  static constexpr std::size_t kMaxRemoteRanks = 8;

  GroupStats(const shm::Roster& roster, const Token& id, shm::Node self, std::uint32_t user);

  /// A local rank has posted a call.
  void note_posted(std::size_t local_rank, const shm::CallInfo& info, Time now);
  /// The group has ended. A null cause means that it ended in good order.
  void close(const StatusError* cause);

  /// A local rank's send or receive has ended.
  void add_p2p(std::size_t local_rank, const shm::TraceEntry& entry, bool was_awaited);
  /// Adds calls that have succeeded in the lane to the totals.
  void add_lane_calls(const shm::CallSums& calls);
  /// The latest sends and receives that have ended in the lane, in the order in which they did.
  void log_lane_p2p(std::span<const shm::TraceEntry> entries) { log_.merge(entries); }
  /// One has failed while its rank was waiting for it.
  void note_failed_p2p(std::size_t local_rank, const shm::TraceEntry& entry);
  /// The oldest pending collective has ended. The times are those at which the first of the group's
  /// ranks called it, the last but one, and the last. The entry's `rank` is the last to call, which
  /// may come from another node and is checked.
  void complete(shm::TraceEntry entry, Time first, Time second_last, Time last);
  /// The same for a collective in the lane, which need not have been noted as posted. `arrivals` is
  /// by rank. It leaves the totals alone.
  void complete_in_lane(shm::TraceEntry entry, std::span<const Time> arrivals);
  /// The collectives below `end` have ended in the lane, and so many follow that the log need not
  /// have them.
  void skip_to(std::uint64_t end) {
    while (!pending_.empty() && pending_.front().info.number < end) pending_.pop_front();
    completed_ = end;
  }
  /// A local rank called the oldest pending collective at `own`.
  void add_lateness(std::size_t local_rank, Time first, Time own) {
    ranks_[local_rank].lateness += lateness_of(first, own, ranks_[local_rank].counted_until);
  }
  /// Records all pending collectives as failed.
  void abandon(huddle_status status);

  shm::GpuUse& gpu_use() { return status_.gpu; }

  std::uint32_t user() const { return status_.user; }
  const std::string& id() const { return status_.id; }
  const shm::JobInfo& job() const { return status_.job; }
  Time created() const { return created_; }
  /// When the oldest pending collective was first called.
  Time oldest_pending() const { return pending_.empty() ? kNever : pending_.front().when; }
  bool has_failed() const { return status_.state == shm::GroupStatus::State::kFailed; }
  /// Whether a call has failed while the rank was waiting for it.
  bool has_failed_wait(std::size_t local_rank) const {
    return ranks_[local_rank].failed_at != kNever;
  }
  std::size_t entries() const { return log_.size(); }
  /// The local ranks, for when they have gone.
  std::vector<shm::JobRank> processes() const;
  /// When a local rank last made a call.
  Time last_posted() const;

  /// The status without views. A group that has not ended is reported as running.
  shm::GroupStatus status(Time now) const;
  /// This node's view, without what only the live group knows: links, p2p requests, and which ranks
  /// wait, have stalled or have gone.
  shm::NodeView view(Time now) const;
  /// The newest entries, oldest first, followed by the collectives that are pending.
  std::vector<shm::TraceEntry> trace(std::size_t most) const;
  /// This node's part of the group, for a survey of its job. `view` is this node's.
  shm::GroupPart part(shm::NodeView view, Time now) const;
  void add_recent_waits(shm::GroupPart& part, Time now) const;
  void add_trace(shm::GroupPart& part, std::size_t most) const;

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
    std::int32_t pid = 0;
    std::uint64_t collectives = 0;
    std::int64_t lateness = 0;
    Time counted_until;
    std::optional<TimedCall> last;
    /// The wait that has last ended in failure, and when.
    shm::AgedCallInfo failed;
    Time failed_at = kNever;
  };

  /// Each moment counts only once, even if the rank is late for many pending calls.
  static std::int64_t lateness_of(Time first, Time own, Time& counted_until) {
    const Time from = std::max(first, counted_until);
    counted_until = std::max(own, from);
    return (counted_until - from).count();
  }
  /// Fills in the lateness and the cost of the oldest pending collective, and counts it as ended.
  void end_oldest(shm::TraceEntry& entry, Time first, Time second_last, Time last);
  shm::Totals recent() const;
  void add(const shm::TraceEntry& entry);
  /// The oldest pending collective, if the rank has made it, with the time that it has waited.
  std::optional<shm::AgedCallInfo> collective_wait(std::size_t local_rank, Time now) const;
  static void note_failed_wait(RankStats& rank, const shm::AgedCallInfo& wait, Time now);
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
  /// When the last collective ended.
  Time last_end_;
  std::deque<TimedCall> pending_;
  CallLog log_{ranks_.size()};
};

}  // namespace huddle::daemon
