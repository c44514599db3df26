// Sends and receives, between a rank and its daemon. They end in any order, so they do not take
// places on the board as collectives do: the rank gives commands, and the daemon answers with
// notices, each through a queue on the rank's seat.
//
// A parcel is one send or one receive. It moves in pieces. A private buffer's pieces pass through a
// window of kWindow pieces, which the rank provides only once the parcel's turn has come. So a
// parcel that is waiting for its match holds no memory, and no other parcel waits for it.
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
/// For each rank of a group.
inline constexpr std::size_t kMaxP2pRequests = 65'536;
inline constexpr std::int32_t kAnySource = -1;

struct BufferRef {
  /// In place of a segment's id: the buffer passes through staging slots, or through a window.
  static constexpr std::uint64_t kStaged = 0;

  /// Or from kFirstExport on, a GPU allocation.
  std::uint64_t segment;
  std::uint64_t offset;

  bool is_on_gpu() const { return segment >= kFirstExport; }
};

struct P2pSubmit {
  enum class Kind : std::int32_t {
    kSend,
    kReceive,
    /// `buffer` is the window, and the pieces below `pieces` are filled, or have room.
    kReady,
  };

  Kind kind;
  std::uint32_t fragments;
  /// The rank's name for the parcel. It never reuses one.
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
};

struct P2pEvent {
  enum class Kind : std::int32_t {
    /// For a staged parcel: its turn has come, and the pieces below `pieces` have moved.
    kProgress,
    /// After either of these, the daemon has let go of the parcel's memory.
    kDone,
    kPeerLeft,
  };

  Kind kind;
  std::uint32_t fragments;
  std::uint64_t id;
  std::int32_t peer;
};

/// One process writes and another reads. Each keeps its own position, because it cannot trust the
/// shared one: whatever the other does, the worst outcome is a wrong item.
template <class Item>
class Queue {
 public:
  /// False if it is full.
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
