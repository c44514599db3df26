#pragma once

#include <chrono>
#include <deque>
#include <utility>

#include "daemon/net/tcp/stream.h"
#include "daemon/net/tcp/wire.h"
#include "daemon/net/transport.h"

namespace huddle::daemon {

/// The sending half of a Link. It keeps each frame until the other end has acknowledged it, so that
/// it can write the frame again to a new stream. A frame waits in a fair queue until its turn
/// comes, and only then gets its number, which fixes its place in the stream.
class FrameWriter {
 public:
  void queue_frame(OutgoingFrame&& frame);
  /// See Transport.
  void withdraw(const SendWaiter& waiter);
  /// A borrowed payload is either copied, or kept from its waiter until it is acknowledged. This
  /// chooses whichever is quicker on a path with that round trip. Only the shortest one counts.
  void note_round_trip(std::chrono::microseconds round_trip);
  /// Asks the other end for an acknowledgement.
  void ping() { is_ping_due_ = true; }

  bool has_output() const;
  /// Writes a batch of frames, or else a bare header. Every header acknowledges `received`. Returns
  /// false if the stream is full.
  bool write(Stream& stream, std::uint64_t received);
  /// Whether a new header has been begun since the last call, and so has carried `received`.
  bool take_has_acknowledged() { return std::exchange(has_acknowledged_, false); }
  /// Drops the frames up to this number.
  void acknowledge(std::uint64_t number);
  /// Starts again from the first frame that has not been acknowledged, for a new stream.
  void rewind();

  /// Whether any frame, or any with this token, has yet to be acknowledged.
  bool has_unacknowledged() const { return !queue_.empty() || kept_bytes_ != 0; }
  bool has_unacknowledged(const RouteToken& route_token) const;
  std::uint64_t bytes_written() const { return bytes_written_; }

 private:
  /// A frame that has its number, or a bare header.
  struct Numbered {
    WireHeader header;
    /// Null once the payload is `owned`.
    SendWaiter* waiter = nullptr;
    const std::byte* borrowed = nullptr;
    std::string owned;
  };

  bool may_number_more() const;
  /// Numbers frames until there are enough for one write, and returns where that batch ends.
  std::size_t fill_batch();
  void number_next(OutgoingFrame& frame);
  void stamp_headers(std::size_t batch_end, std::uint64_t received);
  void retire(std::size_t bytes);

  FairQueue<OutgoingFrame> queue_;
  /// The frames that have a number and no acknowledgement, in order. The first `written_` have been
  /// written to this stream, and `begun_` bytes of the next.
  std::deque<Numbered> kept_;
  std::size_t written_ = 0;
  std::size_t begun_ = 0;
  /// The size of those frames, without bare headers.
  std::size_t kept_bytes_ = 0;

  std::size_t largest_copied_ = kMaxFrameBytes;
  bool is_commit_due_ = false;
  bool is_ping_due_ = false;
  bool has_acknowledged_ = false;
  std::uint64_t bytes_written_ = 0;
};

}  // namespace huddle::daemon
