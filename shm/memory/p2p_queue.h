// How a rank passes sends and receives to its daemon. Unlike collectives they complete in any
// order, so they have two rings of their own in the rank's SubmissionQueue: P2pSubmits go to the
// daemon, and P2pEvents come back.
//
// A request is one send or one receive, and its data moves in fragments. The fragments of a private
// buffer pass through a staging window of kWindow fragments, which the rank provides only once the
// daemon is ready to move them. So a request that is waiting for its match holds no memory, and
// blocks no other request.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <optional>

#include <huddle/types.h>

#include "base/snapshot.h"
#include "shm/collective/slicing.h"
#include "shm/memory/gpu.h"

namespace huddle::shm {

inline constexpr std::size_t kFragmentBytes = 256 << 10;
/// A send of up to this size is eager: its data goes to the other node with its envelope.
inline constexpr std::size_t kEagerBytes = 64 << 10;
/// How many sends and receives one rank may have pending in one group.
inline constexpr std::size_t kMaxP2pRequests = 65'536;
inline constexpr std::int32_t kAnySource = -1;

/// A request's id holds its number, which counts the rank's requests from 1, and its slot in the
/// rank's table of pending requests.
constexpr std::uint64_t request_id(std::uint64_t number, std::uint16_t slot) {
  return number * kMaxP2pRequests + slot;
}
constexpr std::uint64_t request_number(std::uint64_t id) { return id / kMaxP2pRequests; }
constexpr std::uint16_t request_slot(std::uint64_t id) { return id % kMaxP2pRequests; }

/// Where a buffer lies, in terms that mean the same to a rank and to its daemon.
struct BufferRef {
  /// Stands in place of a segment's id for a private buffer, which the rank copies through staging
  /// memory.
  static constexpr std::uint64_t kStaged = 0;

  /// The id of a shared segment or, from kFirstExport on, of a GPU allocation.
  std::uint64_t segment;
  std::uint64_t offset;

  bool is_on_gpu() const { return segment >= kFirstExport; }
};

struct P2pSubmit {
  enum class Kind : std::int32_t {
    kSend,
    kReceive,
    /// Progress on a staged request. `buffer` is its window. The rank has filled the fragments
    /// below `fragments` (for a send), or has room for them (for a receive).
    kReady,
    /// The rank has begun to wait, for `timeout_ms`, for a request that it submitted earlier.
    kAwait,
    /// The lane has ended a request that was submitted as kLane, or taken one that was kContested.
    kWithdraw,
  };

  /// Who matches a send or a receive, and who moves its data. See shm/memory/p2p_lane.h.
  enum class Route : std::uint8_t {
    kDaemon,
    /// The daemon only shows the request, and times it out.
    kLane,
    /// A receive from any source, which the lane or the daemon may match. See P2pArea::claims.
    kContested,
    /// The lane has matched it with the send in the sender's slot `send`, and the daemon moves the
    /// data.
    kHandedOver,
  };

  Kind kind;
  std::uint32_t fragments;
  /// A send or a receive with the id of a pending kLane or kContested request replaces that one,
  /// and keeps its times.
  std::uint64_t id;
  BufferRef buffer;
  std::int32_t peer;
  huddle_dtype dtype;
  std::uint64_t count;
  std::int64_t tag;
  std::int64_t timeout_ms;
  /// As in SubmissionEntry.
  std::uint64_t event;
  Fallback fallback;
  /// Nonzero if the rank is waiting for the request, so that its timeout starts now.
  std::uint8_t is_awaited;
  Route route;
  /// Nonzero if the lane has matched the request.
  std::uint8_t is_matched;
  /// Nonzero if the lane leaves a kContested receive alone until the daemon has had a look.
  std::uint8_t wants_answer;
  std::uint16_t send;
  /// For a request that has been in the lane, when it was made and when this was written. The
  /// daemon is not woken for most of those, and so reads them late. Times are as in TimingRecord.
  std::int64_t posted;
  std::int64_t written;
};

struct P2pEvent {
  enum class Kind : std::int32_t {
    /// The daemon is ready to move a staged request, and has moved the fragments below `fragments`.
    kProgress,
    /// After this or kPeerLeft, the daemon has let go of the request's memory.
    kDone,
    kPeerLeft,
    /// This one is about no request, but for the lane. `peer`, a rank of this node, has left. If it
    /// is kAnySource, all other ranks of the group have.
    kDeparture,
    /// The daemon has had its look at a receive that `wants_answer`, and may have claimed it.
    kAnswer,
  };

  Kind kind;
  std::uint32_t fragments;
  std::uint64_t id;
  std::int32_t peer;
};

/// A ring that one process writes and another reads. Each keeps its own position, because it cannot
/// trust the shared one: whatever the other does, the worst outcome is a wrong item.
template <class Item>
class Queue {
 public:
  bool is_full(std::uint64_t position) const { return position - read_.load() >= kCapacity; }

  /// Returns false if the ring is full.
  bool push(std::uint64_t& position, const Item& item) {
    if (is_full(position)) return false;
    items_[position % kCapacity] = item;
    written_.store(++position);
    return true;
  }

  std::optional<Item> pop(std::uint64_t& position) {
    if (written_.load() <= position) return std::nullopt;
    const Item item = snapshot(items_[position % kCapacity]);
    read_.store(++position);
    return item;
  }

  static constexpr std::uint64_t kCapacity = 128;

 private:
  alignas(kCacheLine) std::atomic<std::uint64_t> written_;
  alignas(kCacheLine) std::atomic<std::uint64_t> read_;
  alignas(kCacheLine) std::array<Item, kCapacity> items_;
};

}  // namespace huddle::shm
