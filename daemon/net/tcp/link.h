#pragma once

#include "daemon/net/link_owner.h"
#include "daemon/net/tcp/frame_reader.h"
#include "daemon/net/tcp/frame_writer.h"

namespace huddle::daemon {

/// Frames to and from one other node, over one stream after another. Groups share it fairly, frame
/// by frame, and the link always reads, so no group can block another.
///
/// Frames are numbered, and every header acknowledges the last frame that its sender has received.
/// On a new stream each end writes again whatever has not been acknowledged, and drops what it has
/// received before. So resuming takes no negotiation, and a stream may break at any byte.
class Link final : private FrameSink {
 public:
  explicit Link(FrameSink& sink) : sink_(sink), reader_(*this) {}
  Link(const Link&) = delete;

  /// See FrameWriter for these five.
  void queue_frame(OutgoingFrame&& frame) { writer_.queue_frame(std::move(frame)); }
  void withdraw(const SendWaiter& waiter) { writer_.withdraw(waiter); }
  void note_round_trip(std::chrono::microseconds time) { writer_.note_round_trip(time); }
  void ping() { writer_.ping(); }
  bool has_unacknowledged(const RouteToken& token) const {
    return writer_.has_unacknowledged(token);
  }

  LinkState state() const;
  /// The link has a new stream, or has lost its stream. In either case, nothing more is read from
  /// the last one or written to it.
  void on_open();
  void on_end();

  bool has_output() const { return writer_.has_output() || reader_.owes_ack(); }
  /// Writes a bounded amount. Returns false if the stream is full.
  bool write_frames(Stream& stream);
  /// Reads a bounded amount. Returns false if the stream has ended cleanly, between two frames.
  bool read_frames(Stream& stream);

 private:
  // FrameSink. The sink learns what a header acknowledges before it sees the header's frame.
  std::byte* recv_buffer(const FrameHeader& header) override;
  void on_recv(const FrameHeader& header) override;

  FrameSink& sink_;
  FrameReader reader_;
  FrameWriter writer_;
  LinkState::Stage stage_ = LinkState::Stage::kOpening;
};

}  // namespace huddle::daemon
