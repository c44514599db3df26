#pragma once

#include <optional>
#include <vector>

#include "libclient/call/rank_queues.h"
#include "libclient/call/unlocked_work.h"
#include "libclient/lane/block_reader.h"
#include "libclient/lane/copy_choice.h"
#include "libclient/lane/lane_tree.h"
#include "libclient/lane/schedule.h"

namespace huddle::client {

/// One rank's side of the lane for collectives, whose protocol is in shm/memory/lane.h. It
/// publishes the rank's lane headers, learns from the other ranks' headers whether a call runs in
/// the lane and how, and takes the oldest call through its stages in step with them. The group's
/// mutex guards it.
///
/// lane.cc starts and ends a call, and lane_stages.cc moves its data.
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
  Lane(RankQueues& queues, UnlockedWork& unlocked_work, PeerMemory& peer_memory, bool is_on);

  /// Whether the call's timing record is free. If the daemon has yet to read it, this wakes the
  /// daemon and returns false.
  bool has_room_for(const CollectiveCall& call) {
    if (own_ == nullptr ||
        call.number < queues_.completions().recorded.load() + timing_ring_size_) {
      return true;
    }
    queues_.ring();
    return false;
  }
  /// Sets `schedule` unless this rank declines the lane. The call's buffers must be settled.
  void plan(const CollectiveCall& call, std::optional<LaneSchedule>& schedule);
  /// Publishes the call's lane header, which must come just before its entry is posted. Returns the
  /// current time, to save the caller a reading of the clock.
  Time publish_header(const CollectiveCall& call, std::optional<LaneSchedule>& schedule,
                      bool is_oldest);
  /// The fast path's replacement for `advance`. It spins for the other ranks' headers for a
  /// moment. If every rank has copied all of its input in, it writes the output and
  /// returns true.
  bool try_complete(const CollectiveCall& call, const LaneSchedule& schedule, Time now);
  /// Does a bounded amount of work on the oldest call. It may release `lock` for a copy.
  Outcome advance(const CollectiveCall& call, LaneSchedule& schedule, Lock& lock);
  /// Records for the daemon that this rank has finished the call.
  void finish(const CollectiveCall& call);

  /// Returns the word for which the last `advance` was waiting, and forgets it.
  shm::Watches take_watches() {
    const std::uint64_t awaited = watched_.word != nullptr && tree_ ? awaited_ : 0;
    return {std::exchange(watched_, {}), {}, std::exchange(needs_this_cpu_, false), awaited};
  }
  /// Call this when the rank has posted a call. In a tree, publishing its header has done that.
  void wake_watchers() {
    if (!tree_) queues_.events().wake_watchers();
  }
  /// Gives the memory of the rank's slots back, unless another rank may still read them. No call
  /// may be pending.
  void release_memory();

 private:
  /// A place whose headers and progress this rank reads: another rank, or the root of the tree.
  struct Peer {
    std::size_t place;
    shm::LaneProgress& progress;
    /// Its header for call 0.
    shm::LaneHeader* headers;
    /// Its LaneProgress::chunks as last seen. They are read again only if these are too low.
    std::array<std::uint64_t, shm::kStages> chunks{};
    /// The CPU on which the peer published its last header, or UINT16_MAX before the first.
    std::uint16_t cpu = UINT16_MAX;
  };

  /// How one collective has moved its large blocks.
  struct Copies {
    /// Only the rank that decides uses this.
    CopyChoice choice;
    /// A bit for each size whose last call took one copy.
    std::uint16_t last = 0;
  };

  /// Whether the call has blocks that may be large enough for one copy.
  static bool may_take_one_copy(const CollectiveCall& call, const LaneSchedule& schedule);
  /// One rank times the two ways for all. It is one that has an output.
  bool decides_copies(const CollectiveCall& call, const LaneSchedule& schedule) const;
  Copies& copies_of(const CollectiveCall& call) {
    return copies_[static_cast<std::size_t>(call.signature.collective)];
  }
  shm::LaneHeader& header_of(std::size_t place, const CollectiveCall& call) const {
    return queues_.segment().lane_header(place, call.number);
  }
  /// These two save the fast path from working out the segment's layout.
  shm::LaneHeader& header_of(const Peer& peer, const CollectiveCall& call) const {
    return peer.headers[call.number % shm::kLaneHeaders * header_stride_];
  }
  shm::LaneHeader& own_header(const CollectiveCall& call) const {
    return own_headers_[call.number % shm::kLaneHeaders * header_stride_];
  }
  /// Fills in the rest of this rank's header, and stores its stamp.
  void write_header(const CollectiveCall& call, const LaneSchedule& schedule,
                    shm::LaneHeader::Stamp stamp);
  void carry_header(const CollectiveCall& call, const LaneSchedule& schedule);
  /// Returns false if it must still be held back.
  bool publish_held_back_header(const CollectiveCall& call, LaneSchedule& schedule);
  /// Copies the first chunk in, if its slot is free, and returns the state that this leads to.
  shm::LaneState copy_in_early(const CollectiveCall& call, const LaneSchedule& schedule,
                               bool is_oldest);
  /// Returns nothing while some rank's header is missing, and then watches such a header.
  std::optional<shm::LaneVote> count_headers(const CollectiveCall& call,
                                             const LaneSchedule& schedule);
  /// Sleeps in the fast path of a tree, and returns whether the watched header has changed.
  bool nap(const CollectiveCall& call, Time now);
  void begin(const CollectiveCall& call, const LaneSchedule& schedule, const shm::LaneVote& vote);
  /// Reads the ranks' layouts if they differ, and returns the bytes of the longest block.
  std::size_t measure_blocks(const CollectiveCall& call, const LaneSchedule& schedule);
  /// Sets `needed_`.
  void count_own_chunks(const CollectiveCall& call, const LaneSchedule& schedule);
  void choose_copies(const CollectiveCall& call, const LaneSchedule& schedule);
  shm::TimingRecord& record_of(const CollectiveCall& call) {
    return own_->timing_ring[call.number & (timing_ring_size_ - 1)];
  }

  /// Writes the whole output of a call for which every rank has copied all of its input in.
  void copy_out_at_once(const CollectiveCall& call, const LaneSchedule& schedule);
  Outcome run_stages(const CollectiveCall& call, const LaneSchedule& schedule, Lock& lock);
  Outcome read_blocks(const CollectiveCall& call, Lock& lock);
  /// Returns nothing if every stage has to wait for another rank.
  std::optional<shm::Stage> next_stage(const LaneSchedule& schedule);
  /// Passes the stages in which this rank has nothing left to do, for all chunks at once.
  void skip_ahead();
  std::byte* slot_of(const CollectiveCall& call, std::size_t rank, const SlotLayout& layout,
                     std::uint32_t chunk) const;
  void read_scales(const CollectiveCall& call);
  /// Finds the slots of some ranks.
  LaneSchedule::Slots find_slots(const CollectiveCall& call, const LaneSchedule& schedule,
                                 std::pair<std::uint32_t, std::uint32_t> ranks,
                                 std::uint32_t chunk);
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
  Outcome wait_for_stage();

  RankQueues& queues_;
  UnlockedWork& unlocked_work_;
  PeerMemory& peer_memory_;
  const bool is_on_;
  const std::uint64_t timing_ring_size_ = shm::timing_ring_size(queues_.local_ranks());
  std::optional<LaneTree> tree_;
  /// All ranks, this one included, or else the root of the tree. It is empty, and the next three
  /// are null, if the group has no lane.
  std::vector<Peer> peers_;
  shm::LaneArea* own_ = nullptr;
  shm::LaneProgress* progress_ = nullptr;
  shm::LaneHeader* own_headers_ = nullptr;
  /// From one of a place's headers to the next.
  std::size_t header_stride_ = 0;
  std::uint16_t cpu_ = 0;
  /// These three are for LaneSchedule::Slots.
  std::vector<const std::byte*> slots_;
  std::vector<SlotLayout> layouts_;
  std::vector<double> scales_;
  shm::WatchedWord watched_;
  bool needs_this_cpu_ = false;
  /// See shm::Watches.
  std::uint64_t awaited_ = 0;
  /// The first call in which the rank may nap again.
  std::uint64_t next_nap_ = 0;
  SlotWriter writer_;
  /// Indexed by shm::Collective.
  std::vector<Copies> copies_;

  // The state of the oldest call.
  /// The number of its first chunk, counted across all calls.
  std::uint64_t first_chunk_ = 0;
  std::uint32_t chunks_ = 0;
  bool has_begun_ = false;
  /// Every rank had copied all of its input in when it published its header.
  bool is_copied_in_ = false;
  /// The sizes for which all ranks have agreed to one copy.
  std::uint16_t one_copy_sizes_ = 0;
  std::size_t longest_bytes_ = 0;
  /// Set if the call takes one copy. It then counts as one chunk, with no slot.
  std::optional<BlockReader> reader_;
  /// If this rank times the call for its CopyChoice, when all ranks had arrived.
  Time timed_since_ = kNever;
  /// How many of its chunks this rank has put through each stage.
  std::array<std::uint32_t, shm::kStages> passed_{};
  /// In a tree, how many of them have anything for this rank to do.
  std::array<std::uint32_t, shm::kStages> needed_{};
};

}  // namespace huddle::client
