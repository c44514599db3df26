#pragma once

#include <deque>
#include <span>
#include <string>
#include <vector>

#include "daemon/net/tcp/stream.h"
#include "daemon/net/transport.h"
#include "daemon/sharing/fair_queue.h"

namespace huddle::daemon {

/// Frames to and from one other node. Payloads move straight between the stream and their buffers.
/// Groups share it fairly, frame by frame, and the link always reads, so no group can block
/// another.
class Link {
 public:
  explicit Link(FrameSink& sink) : sink_(sink) {}

  void queue_frame(OutgoingFrame frame);
  /// Drops a waiter's frames and stops using their payloads. The waiter is not notified.
  void withdraw(const SendWaiter& waiter);
  bool has_output() const { return !batch_.empty() || !queue_.empty(); }
  const Traffic& traffic() const { return traffic_; }

  /// Writes a bounded amount. Returns false if the stream is full.
  bool write_frames(Stream& stream);
  /// Reads a bounded amount. Returns false if the stream has ended cleanly, between two frames.
  bool read_frames(Stream& stream);

 private:
  void fill_batch();
  bool write_batch(Stream& stream);
  void retire(std::size_t written);
  void parse(std::span<const std::byte> bytes);
  void advance_payload(std::size_t bytes);

  FrameSink& sink_;
  Traffic traffic_;

  FairQueue<OutgoingFrame> queue_;
  /// The frames whose order on the stream is fixed. `written_` bytes of the first have been
  /// written.
  std::deque<OutgoingFrame> batch_;
  std::size_t written_ = 0;

  FrameHeader incoming_;
  std::size_t header_read_ = 0;
  std::size_t payload_read_ = 0;
  /// Takes what a read returns beyond the current payload, so that one read can bring in a header
  /// with its payload, or many small frames.
  std::vector<std::byte> overflow_;
};

}  // namespace huddle::daemon
