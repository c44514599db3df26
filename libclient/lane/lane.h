#pragma once

#include <optional>
#include <vector>

#include "libclient/call/rank_queues.h"
#include "libclient/call/unlocked_work.h"
#include "libclient/lane/schedule.h"
#include "shm/memory/staging_window.h"

namespace huddle::client {

/// One rank's side of the lane, whose protocol is in shm/memory/lane.h. It publishes the rank's
/// lane headers, learns from the other ranks' headers whether a call runs in the lane, and takes
/// the oldest call through its stages in step with them. The group's mutex guards it.
class Lane {
 public:
  enum class Outcome {
    kWaiting,
    kProgressed,
    /// A rank has declined the lane or the signatures differ, so the daemon must run the call.
    kForDaemon,
    /// The output is written, and the caller must call `finish`.
    kDone,
  };

  /// Unless `is_on`, this rank declines every call, and so no rank of the group uses the lane.
  Lane(RankQueues& queues, UnlockedWork& unlocked_work, bool is_on);

  /// Whether the call's timing record is free. If the daemon has yet to read it, this wakes the
  /// daemon and returns false.
  bool has_room_for(const CollectiveCall& call) {
    if (own_ == nullptr ||
        call.number < queues_.completions().completed.load() + shm::kTimingRingSize) {
      return true;
    }
    queues_.ring();
    return false;
  }
  /// Publishes the call's lane header, which must come just before its entry is posted. Sets
  /// `schedule` unless this rank declines the lane. Returns the current time, to save the caller a
  /// reading of the clock.
  Time publish_header(const CollectiveCall& call, std::optional<LaneSchedule>& schedule,
                      bool is_oldest);
  /// The same for a cached call, which has a schedule already.
  Time publish_scheduled(const CollectiveCall& call, LaneSchedule& schedule, bool is_oldest);
  /// The fast path's replacement for `advance`. It spins for the other ranks' headers, until
  /// `until` at the latest. If every rank has copied all of its input in, it writes the output and
  /// returns true.
  bool try_complete(const CollectiveCall& call, const LaneSchedule& schedule, Time now, Time until);
  /// Does at most one stage of one chunk of the oldest call. It may release `lock` for the copy.
  Outcome advance(const CollectiveCall& call, const LaneSchedule& schedule, Lock& lock);
  /// Records for the daemon that this rank has finished the call.
  void finish(const CollectiveCall& call, const LaneSchedule& schedule);

  /// Returns the word for which the last `advance` was waiting, and forgets it.
  shm::WatchedWord take_watched_word() { return std::exchange(watched_, {}); }

 private:
  struct Peer {
    shm::LaneArea& area;
    /// The peer's LaneArea::chunks as last seen. They are read again only if these are too low.
    std::array<std::uint64_t, shm::kStages> chunks{};
    /// The CPU on which the peer published its last header, or UINT16_MAX before the first.
    std::uint16_t cpu = UINT16_MAX;
  };

  /// Returns nothing while some rank's header is missing, and then watches such a header.
  std::optional<shm::LaneVote> count_headers(const CollectiveCall& call,
                                             const LaneSchedule& schedule);
  void begin(const CollectiveCall& call, const LaneSchedule& schedule, const shm::LaneVote& vote);
  /// Returns nothing if every stage has to wait for another rank.
  std::optional<shm::Stage> next_stage(const LaneSchedule& schedule);
  /// Writes the whole output of a call for which every rank has copied all of its input in.
  void copy_out_at_once(const CollectiveCall& call, const LaneSchedule& schedule);
  void run_stage(const CollectiveCall& call, const LaneSchedule& schedule, shm::Stage stage,
                 Lock& lock);
  void move_data(const CollectiveCall& call, const LaneSchedule& schedule, shm::Stage stage,
                 std::uint32_t chunk);
  void publish_progress(shm::Stage stage, std::uint32_t chunk);
  /// Whether all other ranks have put the chunks below `end` through the stage. If not, it watches
  /// the counter of one that has not.
  bool have_passed(shm::Stage stage, std::uint64_t end);
  /// Whether all other ranks have finished reading the slot that this chunk will reuse.
  bool is_free(std::uint64_t chunk) {
    return have_passed(shm::kCopyOut, shm::drained_before(chunk));
  }
  /// Nanoseconds outside any time namespace, as the daemon reads them.
  std::int64_t to_shared_clock(Time time) const {
    return (time.time_since_epoch() - clock_offset_).count();
  }

  RankQueues& queues_;
  UnlockedWork& unlocked_work_;
  const bool is_on_;
  const Duration clock_offset_;
  /// Indexed by rank, this one included. It is empty, and `own_` is null, if the group has no lane.
  std::vector<Peer> peers_;
  shm::LaneArea* own_ = nullptr;
  std::uint16_t cpu_ = 0;
  /// Scratch space for LaneSchedule::receive, indexed by rank.
  std::vector<const std::byte*> slots_;
  std::vector<double> scales_;
  shm::WatchedWord watched_;
  SlotWriter writer_;

  // The state of the oldest call.
  /// The number of its first chunk, counted across all calls.
  std::uint64_t first_chunk_ = 0;
  bool has_begun_ = false;
  /// Every rank had copied all of its input in when it published its header.
  bool is_copied_in_ = false;
  /// How many of its chunks this rank has put through each stage.
  std::array<std::uint32_t, shm::kStages> passed_{};
};

}  // namespace huddle::client
