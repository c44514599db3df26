#pragma once

#include <optional>
#include <vector>

#include "libclient/call/rank_queues.h"
#include "libclient/call/unlocked_work.h"
#include "libclient/lane/schedule.h"
#include "shm/memory/staging_window.h"

namespace huddle::client {

/// One rank's side of the lane: it bids, learns from the others' bids whose call it is, and takes
/// the oldest call through its stages in step with them. The group's mutex guards it.
class Lane {
 public:
  enum class Outcome {
    kWaiting,
    kProgressed,
    /// The call is the daemon's.
    kForDaemon,
    /// The output is written.
    kDone,
  };

  /// Unless it `is_on`, it declines every call, and so no rank of the group uses the lane.
  Lane(RankQueues& queues, UnlockedWork& unlocked_work, bool is_on);

  /// False while the daemon is too far behind in its counting.
  bool has_room_for(const CollectiveCall& call) {
    if (own_ == nullptr ||
        call.number < queues_.completions().completed.load() + shm::kTimingRingSize) {
      return true;
    }
    queues_.ring();
    return false;
  }
  /// Comes just before the call's entry is posted. Gives the call a crossing unless it declines,
  /// and returns the time.
  Time publish_header(const CollectiveCall& call, std::optional<LaneSchedule>& schedule,
                      bool is_oldest);
  /// The same for a call that has a crossing already.
  Time publish_scheduled(const CollectiveCall& call, LaneSchedule& schedule, bool is_oldest);
  /// In place of `advance`, for a call that this rank has given whole: waits awake until `until` at
  /// the latest, and writes the output if all others have given it whole too.
  bool try_complete(const CollectiveCall& call, const LaneSchedule& schedule, Time now, Time until);
  /// Does at most one stage of one piece of the oldest call, which has a crossing.
  Outcome advance(const CollectiveCall& call, const LaneSchedule& schedule, Lock& lock);
  /// Tells the daemon that the call has crossed.
  void finish(const CollectiveCall& call, const LaneSchedule& schedule);

  /// What the last `advance` was waiting for, if it has not been taken.
  shm::WatchedWord take_watched_word() { return std::exchange(watched_, {}); }

 private:
  struct Peer {
    shm::LaneArea& area;
    /// As last seen. They are read again only when they do not suffice.
    std::array<std::uint64_t, shm::kStages> chunks{};
    std::uint16_t cpu = UINT16_MAX;
  };

  /// Nothing while a bid is missing.
  std::optional<shm::LaneVote> count_headers(const CollectiveCall& call,
                                             const LaneSchedule& schedule);
  void begin(const CollectiveCall& call, const LaneSchedule& schedule, const shm::LaneVote& vote);
  std::optional<shm::Stage> next_stage(const LaneSchedule& schedule);
  void copy_out_at_once(const CollectiveCall& call, const LaneSchedule& schedule);
  void run_stage(const CollectiveCall& call, const LaneSchedule& schedule, shm::Stage stage,
                 Lock& lock);
  void move_data(const CollectiveCall& call, const LaneSchedule& schedule, shm::Stage stage,
                 std::uint32_t chunk);
  void publish_progress(shm::Stage stage, std::uint32_t chunk);
  /// Whether the other ranks have put all pieces below `end` through the stage.
  bool have_passed(shm::Stage stage, std::uint64_t end);
  bool is_free(std::uint64_t chunk) {
    return have_passed(shm::kCopyOut, shm::drained_before(chunk));
  }
  std::int64_t to_shared_clock(Time time) const {
    return (time.time_since_epoch() - clock_offset_).count();
  }

  RankQueues& queues_;
  UnlockedWork& unlocked_work_;
  const bool is_on_;
  const Duration clock_offset_;
  /// By rank, this one included. Empty if the group spans nodes.
  std::vector<Peer> peers_;
  shm::LaneArea* own_ = nullptr;
  std::uint16_t cpu_ = 0;
  std::vector<const std::byte*> slots_;
  std::vector<double> scales_;
  shm::WatchedWord watched_;
  SlotWriter writer_;

  // Of the oldest call.
  std::uint64_t first_chunk_ = 0;
  bool has_begun_ = false;
  bool is_copied_in_ = false;
  /// How many of its pieces have been through each stage.
  std::array<std::uint32_t, shm::kStages> passed_{};
};

}  // namespace huddle::client
