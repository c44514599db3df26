// The control segment: the shared memory in which a group's ranks on one node submit calls, and in
// which their daemon completes them. It holds no locks and no pointers. A rank may die or overwrite
// any of it at any moment, so the daemon copies out what it reads, checks the copy, and never reads
// back its own writes.
//
// A group's collectives are numbered from 0. Counters only grow.
#pragma once

#include <array>
#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <vector>

#include "base/error.h"
#include "shm/collective/shape.h"
#include "shm/memory/lane.h"
#include "shm/memory/p2p_lane.h"
#include "shm/memory/p2p_queue.h"
#include "shm/memory/segment.h"
#include "shm/memory/staging_window.h"
#include "shm/memory/wakeup.h"

namespace huddle::shm {

inline constexpr std::chrono::milliseconds kLongestHeartbeatInterval{500};

/// The outcome of a call: success, or a StatusError in a fixed size.
struct Completion {
  huddle_status status;
  std::int32_t culprit;
  std::array<char, 760> message;

  void set(huddle_status its_status, std::string_view text, std::int32_t rank);
  void set(const StatusError& error) { set(error.status, error.message, error.culprit); }
  StatusError get() const;
};

/// One rank's description of one call.
struct alignas(kCacheLine) SubmissionEntry {
  Signature signature;
  /// For a sparse tensor, `in` holds its entries' positions in row-major order, and `out` their
  /// rows.
  BufferRef in;
  BufferRef out;
  /// The number of sparse entries. For a call that the rank can do in the lane, the balance that it
  /// adds to the LaneVote.
  std::uint64_t amount;
  double scale;
  std::int64_t timeout_ms;
  /// Slice k of a staged call uses the rank's slot number first_slot + k.
  std::uint64_t first_slot;
  /// Nonzero if the rank refused its own arguments. The call still takes its number.
  std::uint16_t rejected;
  /// The same as in the rank's LaneHeader. A rank does not ring the doorbell for a call that it can
  /// do in the lane.
  LaneState lane_state;
  Fallback fallback;
  /// The exported CUDA event that must fire before the daemon touches a buffer on a GPU, or 0.
  std::uint64_t event;
};

/// Why a rank wants its group to fail.
enum class AbortReason : std::int32_t {
  kNo,
  kAborted,
  kOutOfMemory,
  /// The rank's own deadline for a call has passed, with no word from the daemon.
  kCallOverdue,
  kDaemonSilent,
  kShrinking,
  kGpuFailed,
  /// A call timed out while it waited for the GPU, before it could be posted.
  kGpuOverdue,
  /// A call failed, and the rank freed its request without asking for the error.
  kErrorUnseen,
  /// What another rank wrote in the lane makes no sense.
  kLaneCorrupted,
};

inline constexpr std::string_view kErrorUnseenReason =
    "freed the request of a call that failed, and never asked for its error";

/// The threads of a rank that may wait for its calls.
enum WaitingThread : std::uint32_t {
  /// The main thread, or the one that joined the group.
  kProgramThread = 1,
  /// Any other of the program's threads, or the progress thread on behalf of a callback.
  kOtherThread = 2,
};

/// What another rank needs in order to read this rank's memory with process_vm_readv. It is
/// written before the join ends.
struct ProcessIdentity {
  std::int64_t pid;
  std::uint64_t pid_namespace;
  /// A word in the process's private memory, and its random value. A reader reads it along with the
  /// data, and so knows that the pid still stands for that process.
  std::uint64_t cookie_address;
  std::uint64_t cookie;
};

/// Staging slots in a rank's heap, which it uses instead of those in the control segment when the
/// daemon's window is wider. They change only while the rank has no staged call pending.
struct WideWindow {
  BufferRef memory;
  /// 0 if there are none.
  std::uint64_t slots;
};

/// One local rank's calls. The rank writes all of it, except `is_dropped` and the daemon's ends of
/// the point-to-point queues. Collective n uses element n % kQueueDepth of each array.
struct SubmissionQueue {
  alignas(kCacheLine) std::atomic<std::uint64_t> posted;
  /// Slots with lower numbers hold their input, and belong to the daemon until their slice ends.
  std::atomic<std::uint64_t> slots_filled;
  std::atomic<AbortReason> abort_reason;
  /// Nonzero while the rank holds a call back for its GPU. It serves only to name the cause of a
  /// delay.
  std::atomic<std::uint32_t> awaits_gpu;
  /// Set by the daemon before it hangs up, so that the rank does not take the daemon for dead.
  std::atomic<std::uint32_t> is_dropped;
  /// How often the process had given pages of its heap back when the rank last named a buffer. See
  /// daemon::Region::generation.
  std::atomic<std::uint64_t> heap_releases;
  WideWindow wide_window;
  /// The rank changes this whenever it tests a call, and ten times a second or more while it waits
  /// for one. It is odd during a wait. So the daemon can tell that the rank has been suspended.
  alignas(kCacheLine) std::atomic<std::uint32_t> pulse;
  /// WaitingThread bits. A wait that runs out of time leaves its bit set, so they mean something
  /// only while the pulse changes or is odd.
  std::atomic<std::uint32_t> waiting_threads;
  /// The nanoseconds for which such threads have slept. Lateness that the rank overlaps with other
  /// work adds nothing to it.
  std::atomic<std::uint64_t> time_held_up;
  alignas(kCacheLine) ProcessIdentity process;
  std::array<SubmissionEntry, kQueueDepth> entries;
  std::array<Completion, kQueueDepth> rejections;
  Queue<P2pSubmit> p2p_submits;
  Queue<P2pEvent> p2p_events;
};

/// The outcomes of the group's calls. The daemon writes it, and all local ranks read it.
struct CompletionQueue {
  /// Each collective with a lower number either has its completion, and the daemon has let go of
  /// its buffers, or was done in the lane and has got so far that every rank can finish it.
  alignas(kCacheLine) std::atomic<std::uint64_t> completed;
  /// The timing records of the calls below this number may be overwritten.
  std::atomic<std::uint64_t> recorded;
  /// How many slices of the oldest pending call have finished, packed by `progress_of`.
  std::atomic<std::uint64_t> progress;
  /// Nonzero once every collective from `completed` on has failed with `collectives_error`. The
  /// daemon has then let go of their buffers, and `completed` no longer changes. When a rank leaves
  /// the group, only this is set.
  std::atomic<std::uint32_t> collectives_failed;
  /// Nonzero once `group_error` applies to every send and receive too. It is set after
  /// `collectives_failed`.
  std::atomic<std::uint32_t> group_failed;
  /// How many staging slots the daemon could keep busy for each rank, or 0 before it knows.
  std::atomic<std::uint32_t> window;
  alignas(kCacheLine) Doorbell doorbell;
  /// The daemon changes this at least every kLongestHeartbeatInterval.
  std::atomic<std::uint32_t> heartbeat;
  /// Only ranks use this, to agree on which of them warns of a frozen daemon.
  std::atomic<std::uint32_t> heartbeat_warned_of;
  /// Ranks write these two as well. The first is nonzero if one has set HUDDLE_LANE=off, and is
  /// written before the join ends.
  std::atomic<std::uint32_t> is_lane_off;
  /// One more than the number of the last call in which a rank could not read another's buffer. All
  /// ranks then do that call again, through the slots.
  std::atomic<std::uint64_t> unreadable;
  alignas(kCacheLine) Completion collectives_error;
  Completion group_error;
  /// An element is reused only after every local rank has posted the call that reuses it.
  std::array<Completion, kQueueDepth> completions;

  static constexpr std::uint64_t progress_of(std::uint64_t call, std::uint32_t slices) {
    return call << 32 | slices;
  }
};

static_assert(std::atomic<std::uint64_t>::is_always_lock_free);
static_assert(std::is_trivially_copyable_v<SubmissionEntry>);
// A change to any of these needs a new kClientProtocol.
static_assert(sizeof(Completion) == 768);
static_assert(sizeof(SubmissionEntry) == 128);
static_assert(sizeof(SubmissionQueue) == 74'176);
static_assert(sizeof(CompletionQueue) == 50'816);
static_assert(sizeof(LaneHeader) == 4 * kCacheLine);
static_assert(sizeof(LaneArea) == 327'808);
static_assert(sizeof(P2pChannel::Cell) == 2 * kCacheLine);
static_assert(sizeof(P2pRecord) == kCacheLine);

struct ControlSegmentSize {
  std::uint32_t local_ranks = 0;
  std::uint32_t ranks = 0;
  std::uint64_t slot_bytes = 0;
  /// If the lane has a tree, the set that each place belongs to. The root has no entry.
  std::vector<std::uint32_t> lane_parents;

  bool has_lane() const { return local_ranks == ranks && local_ranks > 1; }
  bool has_p2p_lane() const { return local_ranks > 1; }
  void fields(auto& codec) { codec(local_ranks, ranks, slot_bytes, lane_parents); }
};

/// A mapped control segment. Only the pages that are used take memory, and what one call uses of
/// different ranks lies close together, so that it takes few page tables too.
class ControlSegment {
 public:
  static std::size_t bytes(const ControlSegmentSize& size) { return Layout(size).end; }
  /// The part of that which is neither for tensors nor for lists, and which the daemon may touch.
  static std::size_t fixed_bytes(const ControlSegmentSize& size);

  ControlSegment(const Descriptor& segment, const ControlSegmentSize& size);

  std::size_t local_ranks() const { return local_ranks_; }
  std::size_t slot_bytes() const { return slot_bytes_; }
  CompletionQueue& completion_queue() const { return *at<CompletionQueue>(0); }
  std::span<SleepingPlace> sleeping_places() const {
    return {at<SleepingPlace>(layout_.sleeping_places),
            (local_ranks_ - 1) / EventCount::kRanks + 1};
  }
  SleepingPlace& sleeping_place(std::size_t local_rank) const {
    return sleeping_places()[local_rank / EventCount::kRanks];
  }
  std::atomic<std::uint64_t>& awaited(std::size_t local_rank) const {
    return sleeping_place(local_rank).awaited[local_rank % EventCount::kRanks];
  }
  SubmissionQueue& submission_queue(std::size_t local_rank) const {
    return at<SubmissionQueue>(layout_.submission_queues)[local_rank];
  }
  /// The list that comes with a call: its counts, or a sparse tensor's shape. There is room for the
  /// longest.
  std::uint64_t* list(std::size_t local_rank, std::uint64_t call) const {
    return at<std::uint64_t>(layout_.lists) +
           (call % kQueueDepth * local_ranks_ + local_rank) * layout_.list_capacity;
  }
  /// Each local rank has kWindow staging slots, and slot numbers wrap round them.
  std::byte* slot(std::size_t local_rank, std::uint64_t number) const {
    return at<std::byte>(layout_.slots) + (local_rank * kWindow + slot_of(number)) * slot_bytes_;
  }

  bool has_lane() const { return layout_.places != 0; }
  /// See ControlSegmentSize.
  const std::vector<std::uint32_t>& lane_parents() const { return lane_parents_; }
  bool has_lane_tree() const { return !lane_parents_.empty(); }
  std::size_t lane_root() const { return layout_.places - 1; }
  LaneArea& lane_area(std::size_t local_rank) const {
    return at<LaneArea>(layout_.lane_areas)[local_rank];
  }
  LaneProgress& lane_progress(std::size_t place) const {
    return at<LaneProgress>(layout_.lane_progress)[place];
  }
  LaneHeader& lane_header(std::size_t place, std::uint64_t call) const {
    const std::size_t turn = call % kLaneHeaders;
    return at<LaneHeader>(layout_.lane_headers)[has_lane_tree() ? turn * layout_.places + place
                                                                : place * kLaneHeaders + turn];
  }
  std::size_t lane_slot_bytes() const { return layout_.lane_slot_bytes; }
  /// Where a rank puts a chunk of up to `bytes`, which is a power of two. In a lane with a tree,
  /// there are slots of each such size, and one more set of them after the ranks' for results.
  std::byte* lane_slot(std::size_t local_rank, std::uint64_t chunk, std::size_t bytes) const;

  bool has_p2p_lane() const { return local_ranks_ > 1; }
  P2pArea& p2p_area(std::size_t local_rank) const {
    return at<P2pArea>(layout_.p2p_areas)[local_rank];
  }
  P2pChannel& p2p_channel(std::size_t from, std::size_t to) const {
    return at<P2pChannel>(layout_.p2p_channels)[from * local_ranks_ + to];
  }
  /// The ranks that may have written to this one. Each adds one more than its local rank at the
  /// first place that is 0.
  std::span<std::atomic<std::uint64_t>> p2p_writers(std::size_t local_rank) const {
    return {at<std::atomic<std::uint64_t>>(layout_.p2p_writers) + local_rank * local_ranks_,
            local_ranks_};
  }
  std::byte* windows(std::size_t local_rank) const {
    return at<std::byte>(layout_.windows) + local_rank * WindowMemory::bytes(local_ranks_);
  }

  /// These give the pages of a rank's slots back to the system. Nobody may be using them.
  void release_staging_slots(std::size_t local_rank) const;
  void release_lane_slots(std::size_t local_rank) const;

 private:
  /// Where each part starts.
  struct Layout {
    explicit Layout(const ControlSegmentSize& size);

    std::size_t list_capacity;
    /// This is 0 if there is no lane for collectives.
    std::size_t places;
    std::size_t lane_slot_bytes;
    std::size_t sleeping_places, submission_queues, lists, slots;
    std::size_t lane_slots, lane_headers, lane_progress, lane_areas;
    std::size_t windows, p2p_areas, p2p_writers, p2p_channels;
    std::size_t end = sizeof(CompletionQueue);
  };

  template <class Part>
  Part* at(std::size_t offset) const {
    return reinterpret_cast<Part*>(base_ + offset);
  }

  Mapping mapping_;
  std::byte* base_ = mapping_.data();
  std::size_t local_ranks_;
  std::size_t slot_bytes_;
  std::vector<std::uint32_t> lane_parents_;
  Layout layout_;
};

inline std::byte* ControlSegment::lane_slot(std::size_t local_rank, std::uint64_t chunk,
                                            std::size_t bytes) const {
  std::byte* slots = at<std::byte>(layout_.lane_slots);
  if (has_lane_tree()) {
    // The slots of all smaller sizes together take less room than those of this one.
    return slots + ((kWindow + slot_of(chunk)) * (local_ranks_ + 1) + local_rank) * bytes;
  }
  // Small chunks rotate through the slot, because a cache line is slow to write while the core that
  // last read it still has it.
  const std::size_t rotation = std::bit_floor(std::min(slot_bytes_, kLaneChunkBytes)) - 1;
  return slots + (local_rank * kWindow + slot_of(chunk)) * slot_bytes_ +
         (chunk / kWindow * bytes & rotation);
}

}  // namespace huddle::shm
