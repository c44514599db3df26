// The board: the shared memory where a group's ranks on one node post calls, and where their daemon
// answers. It holds no locks and no pointers. A rank may die or scribble anywhere on it at any
// moment, so the daemon copies out what it reads, checks the copy, and never reads its own writes.
//
// A group's collectives are numbered from 0. Counters only grow.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "base/error.h"
#include "shm/collective/shape.h"
#include "shm/memory/lane.h"
#include "shm/memory/p2p_queue.h"
#include "shm/memory/segment.h"
#include "shm/memory/wakeup.h"

namespace huddle::shm {

/// An StatusError, or success, in a fixed size.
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
  /// For a sparse tensor: its entries' positions in row-major order, and their rows.
  BufferRef in;
  BufferRef out;
  /// How many those entries are. For a call that is offered to the lane, the count in its bid.
  std::uint64_t amount;
  double scale;
  std::int64_t timeout_ms;
  /// Slice k of a staged call uses the rank's slot number first_slot + k.
  std::uint64_t first_slot;
  /// Nonzero if the rank refused its own arguments. The call still takes its number.
  std::uint16_t rejected;
  /// As in its bid. A rank that offers the call does not ring for it.
  LaneState lane_state;
  Fallback fallback;
  /// An export that must have happened before a buffer on a GPU is touched, or 0.
  std::uint64_t event;
};

/// Why a rank wants its group to fail.
enum class AbortReason : std::int32_t {
  kNo,
  kAborted,
  kOutOfMemory,
  /// It has stopped waiting for the daemon.
  kCallOverdue,
  kDaemonSilent,
  kShrinking,
  kGpuFailed,
  /// A call's time ran out before it could be posted.
  kGpuOverdue,
  /// A call failed, and the rank freed its request without asking.
  kErrorUnseen,
};

inline constexpr std::string_view kErrorUnseenReason =
    "freed the request of a call that failed, and never asked for its error";

/// Written by one rank, but for the daemon's ends of the queues. Call n uses place n % kQueueDepth
/// of each array.
struct SubmissionQueue {
  alignas(kCacheLine) std::atomic<std::uint64_t> posted;
  /// Slots with lower numbers hold their input, and belong to the daemon until their slice ends.
  std::atomic<std::uint64_t> slots_filled;
  std::atomic<AbortReason> abort_reason;
  /// Nonzero while the rank holds a call back for its GPU. Only for naming the cause of a delay.
  std::atomic<std::uint32_t> awaits_gpu;
  /// Set by the daemon before it hangs up, so that the rank does not take it for dead.
  std::atomic<std::uint32_t> is_dropped;
  std::array<SubmissionEntry, kQueueDepth> entries;
  std::array<Completion, kQueueDepth> rejections;
  Queue<P2pSubmit> p2p_submits;
  Queue<P2pEvent> p2p_events;
};

/// Written by the daemon, for all the seats.
struct CompletionQueue {
  alignas(kCacheLine) EventCount events;
  /// Calls with lower numbers have a verdict, and the daemon has let go of their buffers. Or they
  /// are the lane's, and every rank can finish them.
  std::atomic<std::uint64_t> completed;
  /// The finished slices of the oldest call, packed by `progress_of`.
  std::atomic<std::uint64_t> progress;
  /// Nonzero once `closure` applies to every collective from `completed` on, which then stays as it
  /// is. The daemon has let go of their buffers. A rank's leaving does this much.
  std::atomic<std::uint32_t> collectives_failed;
  /// Nonzero once `failure` applies to every send and receive too. It is set after `closed`.
  std::atomic<std::uint32_t> group_failed;
  alignas(kCacheLine) Doorbell doorbell;
  /// Changes several times within ControlSegmentReady's `longest_silence_ms`.
  std::atomic<std::uint32_t> heartbeat;
  alignas(kCacheLine) Completion collectives_error;
  Completion group_error;
  /// A place is reused only after every seat has posted the call that reuses it.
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
static_assert(sizeof(SubmissionQueue) == 70'976);
static_assert(sizeof(CompletionQueue) == 50'816);
static_assert(sizeof(LaneHeader) == kCacheLine);
static_assert(sizeof(LaneArea) == 57'600);

struct ControlSegmentSize {
  std::uint32_t local_ranks = 0;
  std::uint32_t ranks = 0;
  std::uint64_t slot_bytes = 0;

  bool has_lane() const { return local_ranks == ranks && local_ranks > 1; }
  void fields(auto& codec) { codec(local_ranks, ranks, slot_bytes); }
};

/// A mapped board: the bulletin, the seats in rank order, their lists and their staging slots.
/// With a lane, the seats' lane slots and their LaneSeats follow.
class ControlSegment {
 public:
  static std::size_t bytes(const ControlSegmentSize& size);

  ControlSegment(const Descriptor& segment, const ControlSegmentSize& size);

  std::size_t slot_bytes() const { return slot_bytes_; }
  CompletionQueue& completion_queue() const {
    return *reinterpret_cast<CompletionQueue*>(mapping_.data());
  }
  SubmissionQueue& submission_queue(std::size_t local_rank) const {
    return reinterpret_cast<SubmissionQueue*>(mapping_.data() +
                                              sizeof(CompletionQueue))[local_rank];
  }
  /// The numbers that come with a call. There is room for any collective's.
  std::uint64_t* list(std::size_t local_rank, std::uint64_t call) const {
    return lists_ + (local_rank * kQueueDepth + call % kQueueDepth) * list_capacity_;
  }
  /// Slot numbers wrap round the seat's kWindow slots.
  std::byte* slot(std::size_t local_rank, std::uint64_t number) const {
    return slots_ + (local_rank * kWindow + number % kWindow) * slot_bytes_;
  }

  bool has_lane() const { return lane_areas_ != nullptr; }
  LaneArea& lane_area(std::size_t local_rank) const { return lane_areas_[local_rank]; }
  std::byte* lane_slot(std::size_t local_rank, std::uint64_t chunk) const {
    return slot(local_ranks_ + local_rank, chunk);
  }

 private:
  Mapping mapping_;
  std::size_t local_ranks_;
  std::size_t slot_bytes_;
  std::size_t list_capacity_;
  std::uint64_t* lists_;
  std::byte* slots_;
  LaneArea* lane_areas_ = nullptr;
};

}  // namespace huddle::shm
