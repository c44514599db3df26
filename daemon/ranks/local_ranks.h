#pragma once

#include <optional>
#include <span>
#include <vector>

#include "base/machine.h"
#include "daemon/datapath/gpu.h"
#include "daemon/datapath/group_layout.h"
#include "daemon/ranks/group_stats.h"
#include "daemon/ranks/member.h"
#include "daemon/runtime/hardware.h"
#include "daemon/sharing/account.h"
#include "metrics/metrics.h"
#include "shm/memory/control_segment.h"

namespace huddle::daemon {

/// A group's ranks on this node, as collectives and p2p calls see them. It owns the control segment
/// that the ranks post to, checks the buffers that they name, and charges and records their calls.
class LocalRanks {
 public:
  /// Creates the control segment at the user's expense. `members` is by local rank, and the caller
  /// keeps it up to date. Throws if the user is at a quota.
  LocalRanks(const shm::Roster& roster, const GroupLayout& layout,
             const std::vector<Member*>& members, Account& account, const Hardware& hardware,
             Gpu& gpu, metrics::Metrics& metrics, GroupStats& stats);

  std::size_t size() const { return ranks_.size(); }
  shm::Rank rank(std::size_t local_rank) const { return ranks_[local_rank]; }
  bool is_attached(std::size_t local_rank) const { return members_[local_rank] != nullptr; }
  const shm::Roster& roster() const { return roster_; }
  const shm::ControlSegment& control_segment() const { return control_segment_; }
  /// Pays for the group's calls. It holds some memory in reserve for frames that arrive early.
  Account& account() { return reserve_; }
  Gpu& gpu() const { return gpu_; }

  /// Sends each rank the control segment and the doorbell. Call it once.
  void hand_out_control_segment(const Token& group, std::uint32_t peer_timeout_ms, int doorbell);
  void reply_to_all(const shm::Reply& message, std::span<const int> descriptors) const;

  /// These two have ranks woken by the next `wake_ranks`, which returns whether there were any.
  void note_news(std::size_t local_rank) {
    news_[local_rank / shm::EventCount::kRanks] |= shm::EventCount::bit_of(local_rank);
  }
  void note_news_for_all() { std::ranges::fill(news_, UINT32_MAX); }
  bool wake_ranks();

  /// An error such as "rank 2 (pid 8141 on node-b) " followed by the reason.
  StatusError blame(std::size_t local_rank, huddle_status status, std::string_view reason) const;
  /// The error to fail the group with, if some rank has aborted it.
  std::optional<StatusError> find_aborted_rank() const;
  /// Whether there is such a rank. This is quick enough to ask for every frame.
  bool has_aborted_rank() const {
    for (std::size_t local_rank = 0; local_rank < size(); ++local_rank) {
      const auto& reason = control_segment_.submission_queue(local_rank).abort_reason;
      if (reason.load() != shm::AbortReason::kNo) return true;
    }
    return false;
  }

  /// Converts a time that a rank has written to the daemon's clock, and clamps it. `earliest` wins
  /// if the bounds cross.
  Time time_of(std::int64_t written, Time earliest, Time latest) const {
    const auto bound = [this](Time time) { return time.time_since_epoch() - clock_offset_; };
    return Time(std::max(std::min(Duration(written), bound(latest)), bound(earliest)) +
                clock_offset_);
  }
  Time created() const { return stats_.created(); }

  /// Charges for one pending call. At the quota, it throws an error that blames the rank.
  Charge charge_call(std::size_t local_rank);
  /// Charges for the memory that the rank's calls have come to use, if `bytes` is more than before.
  /// Throws as `charge_call` does.
  void charge_use(std::size_t local_rank, std::size_t bytes);
  /// Finds a buffer that a rank has named. Throws an error that blames the rank, unless the buffer
  /// is staged or lies wholly in one of the rank's segments or GPU exports.
  RankMemory resolve(std::size_t local_rank, const shm::BufferRef& buffer,
                     std::uint64_t bytes) const;
  /// The slots through which the rank stages the calls that it has posted. Throws as `resolve`
  /// does.
  Region staging_slots(std::size_t local_rank) const;
  /// A future for the event that a rank has recorded on its CUDA stream, or null if `event` is 0.
  /// Throws as `resolve` does.
  GpuFuture await_stream(std::size_t local_rank, std::uint64_t event) const;

  void note_posted(std::size_t local_rank, const shm::CallInfo& call, Time when) const {
    stats_.note_posted(local_rank, call, when);
  }
  /// See shm::TraceEntry::held_up. `last` is the rank that was late.
  std::int64_t take_time_held_up(std::int32_t last);
  /// Counts which way a call's GPU memory has taken, if it has any.
  void count_path(std::size_t local_rank, bool is_exported, shm::Fallback fallback) const;
  /// Records a send or a receive that has ended.
  void record_p2p(std::size_t local_rank, const shm::TraceEntry& entry, bool was_awaited) const {
    stats_.add_p2p(local_rank, entry, was_awaited);
    metrics_.record(entry);
  }

 private:
  /// Calls `use` with the rank's connection, and blames the rank for what it throws.
  auto on_behalf_of(std::size_t local_rank, const auto& use) const;

  const shm::Roster& roster_;
  const std::vector<shm::Rank> ranks_;
  const std::vector<Member*>& members_;
  Account& account_;
  Gpu& gpu_;
  metrics::Metrics& metrics_;
  GroupStats& stats_;
  const std::vector<Hardware::Location> locations_;
  const shm::ControlSegmentSize segment_size_;
  const Charge segment_charge_;
  const Duration clock_offset_ = clock_offset();
  Account reserve_;
  /// It is closed once it has been handed out.
  Descriptor memfd_;
  /// The transport may hold on to its staging slots for a moment longer.
  const std::shared_ptr<const shm::ControlSegment> control_segment_owner_;
  const shm::ControlSegment& control_segment_ = *control_segment_owner_;
  /// By local rank: what it has been charged for beyond its share of `segment_charge_`.
  std::vector<Charge> use_charges_ = std::vector<Charge>(ranks_.size());
  /// For each shm::SleepingPlace, the ranks to wake.
  std::vector<std::uint32_t> news_ =
      std::vector<std::uint32_t>(control_segment_.sleeping_places().size());
  /// By local rank, as it was at the last `take_time_held_up`.
  std::vector<std::uint64_t> times_held_up_ = std::vector<std::uint64_t>(ranks_.size());
};

}  // namespace huddle::daemon
