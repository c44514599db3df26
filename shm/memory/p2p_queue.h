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
/// How many sends and receives one rank may have pending in one group.
inline constexpr std::size_t kMaxP2pRequests = 65'536;
inline constexpr std::int32_t kAnySource = -1;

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
  };

  Kind kind;
  std::uint32_t fragments;
  /// The rank's id for the request. It never reuses one.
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
  std::uint16_t is_awaited;
};

struct P2pEvent {
  enum class Kind : std::int32_t {
    /// The daemon is ready to move a staged request, and has moved the fragments below `fragments`.
    kProgress,
    /// After this or kPeerLeft, the daemon has let go of the request's memory.
    kDone,
    kPeerLeft,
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
  /// Returns false if the ring is full.
  bool push(std::uint64_t& position, const Item& item) {
    if (position - read_.load() >= kCapacity) return false;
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
