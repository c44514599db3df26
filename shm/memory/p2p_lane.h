// The lane for sends and receives: the part of the control segment through which two ranks of one
// node match a send with a receive and move its data, without the daemon. A group has it on every
// node that holds two or more of its ranks.
//
// Each ordered pair of ranks has a channel, which is a ring of cells. The receiving rank does the
// matching, and a send ends only when it is acknowledged.
//
//   sender                                   receiver
//     | ------------- an envelope ------------> |   matched, or queued as unexpected
//     | <-------------- kDrained -------------- |   if the sender has to wait for the match
//     | --------------- kFilled --------------> |   these two repeat until all data has passed
//     | <---------------- kAck ---------------- |
//
// Data that does not fit in its envelope passes through a window, which is a ring of bytes in the
// sender's part of the segment, or is read straight from the sender's buffer.
//
// The lane reports no errors of its own. If the two sides do not agree, or one of them has its
// buffer on a GPU, the receiver answers kHandOver and both give their requests to the daemon. A
// rank also tells the daemon of each request that stays pending for long, so that the daemon can
// show it and time it out. See P2pSubmit.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

#include "shm/collective/timing.h"
#include "shm/memory/p2p_queue.h"

namespace huddle::shm {

/// Where the data of a send passes through its sender's windows, and how far it has got.
struct Window {
  std::uint32_t offset = 0;
  /// 0 if the send has no window yet. Byte n of the data lies at `offset + n % bytes`.
  std::uint32_t bytes = 0;
  /// How many bytes of the data the sender has written.
  std::uint64_t filled = 0;
};

struct P2pMessage {
  enum class Kind : std::uint8_t {
    // The envelopes of a send, by where its data is.
    kInline,
    kInWindow,
    /// At `address` in the sender's process. If the receiver cannot read that, it asks for a window
    /// with kDrained.
    kAtAddress,
    /// Only the daemon can move it.
    kForDaemon,

    /// From the sender: `window` has changed.
    kFilled,

    // The rest are from the receiver.
    /// It has matched the send, and copied `count` bytes out of the window.
    kDrained,
    /// It has all of the data, which took `count` nanoseconds to move.
    kAck,
    kHandOver,
  };

  static constexpr std::size_t kInlineBytes = 88;

  Kind kind;
  std::uint8_t dtype;
  /// The slot of the send in its rank's table of requests.
  std::uint16_t send;
  /// The CPU on which the message was written.
  std::uint16_t cpu;
  std::int64_t tag;
  std::uint64_t count;
  union {
    std::array<std::byte, kInlineBytes> data;
    Window window;
    std::uint64_t address;
  };
};

/// The messages from one rank to another, in order.
struct P2pChannel {
  static constexpr std::uint64_t kCells = 64;

  struct alignas(2 * kCacheLine) Cell {
    /// One more than the number of the message. It is stored last, which publishes the message.
    std::atomic<std::uint64_t> stamp;
    P2pMessage message;
    /// When an envelope was sent. It is stored after the stamp, so as not to delay the message, and
    /// so may still be that of an older one.
    std::atomic<std::int64_t> sent;
  };

  std::array<Cell, kCells> cells;
  /// How many messages have been read. The reader writes this, and the writer the cells.
  alignas(2 * kCacheLine) std::atomic<std::uint64_t> read;

  bool has_unread() const {
    const std::uint64_t next = read.load();
    return cells[next % kCells].stamp.load() == next + 1;
  }
};

/// A send or a receive that has ended in the lane, for the daemon's trace. Times are as in
/// TimingRecord.
struct alignas(kCacheLine) P2pRecord {
  std::uint64_t id;
  std::int64_t tag;
  std::uint64_t bytes;
  std::int64_t posted;
  std::int64_t ended;
  /// The part of that time in which the data moved.
  std::int64_t copying;
  /// When the rank began to wait for it, or INT64_MAX if it did not.
  std::int64_t awaited;
  std::int32_t peer;
  std::uint16_t is_send;
  /// A huddle_status.
  std::int16_t status;
};

/// What one rank publishes about its sends and receives in the lane. Only that rank writes it,
/// except for the last two members.
struct P2pArea {
  static constexpr std::uint64_t kRecords = 4096;

  /// How many of the rank's threads are asleep, and must be woken by a message.
  alignas(2 * kCacheLine) std::atomic<std::uint32_t> sleepers;

  /// Nonzero while the rank has something to copy or to say. With `polled`, which is when it last
  /// did such work or looked for it, this tells the daemon whom to blame for a timeout.
  alignas(2 * kCacheLine) std::atomic<std::uint32_t> has_work;
  std::atomic<std::int64_t> polled;
  /// How many records have been written. The ring keeps only the latest, so the rank never waits
  /// for the daemon. The sums cover all.
  std::atomic<std::uint64_t> recorded;
  /// For receives and then for sends, by size class.
  std::array<std::array<CallSums, kSizeClasses.size()>, 2> sums;
  std::array<P2pRecord, kRecords> records;

  /// Nonzero while the daemon holds sends from other nodes that the rank has yet to receive.
  std::atomic<std::uint32_t> has_remote_sends;
  /// By slot, the id of a receive from any source that both the lane and the daemon could match.
  /// Whichever of them finds a send first takes the receive by changing the id to 0.
  std::array<std::atomic<std::uint64_t>, kMaxP2pRequests> claims;

  bool claim(std::uint64_t id) { return claims[request_slot(id)].compare_exchange_strong(id, 0); }
};

/// The memory from which a rank takes its windows. All peers compete for the pool, and after it
/// each has one window in reserve. So a peer that has stopped holds up no send to another.
struct WindowMemory {
  static constexpr std::size_t kPage = 4096;
  static constexpr std::size_t kPoolBytes = 1 << 20;
  static constexpr std::size_t kMaxWindowBytes = kPoolBytes / 2;

  static constexpr std::size_t reserve_bytes(std::size_t local_ranks) {
    return std::clamp(kPoolBytes / local_ranks / kPage * kPage, kPage, kPoolBytes / 4);
  }
  static constexpr std::size_t bytes(std::size_t local_ranks) {
    return kPoolBytes + local_ranks * reserve_bytes(local_ranks);
  }
};

}  // namespace huddle::shm
