#pragma once

#include <deque>
#include <span>
#include <string>
#include <vector>

#include "daemon/sharing/fair_queue.h"
#include "daemon/transport/frame.h"
#include "daemon/transport/stream.h"

namespace huddle::daemon {

/// Told when a link has written a frame. It must not call the link.
class SendWaiter {
 public:
  virtual void sent() = 0;

 protected:
  ~SendWaiter() = default;
};

struct OutgoingFrame {
  FrameHeader header;
  /// Only a frame that has one can be withdrawn.
  SendWaiter* waiter = nullptr;
  /// The payload, which must stay put until the waiter is told or the frame is withdrawn. If it is
  /// null, the payload is `owned`.
  const std::byte* borrowed = nullptr;
  std::string owned;
  Share share;
};

/// In bytes, with the frames' headers.
struct Traffic {
  std::uint64_t sent = 0;
  std::uint64_t received = 0;
};

/// Frames to and from one other node. Payloads move straight between the stream and their buffers.
/// Groups share it fairly, frame by frame, and the link always reads, so no group can block
/// another.
class Link {
 public:
  explicit Link(FrameSink& sink) : sink_(sink) {}

  void queue(OutgoingFrame frame);
  /// Drops a waiter's frames and lets go of their payloads, without telling it.
  void withdraw(const SendWaiter& waiter);
  bool has_output() const { return !batch_.empty() || !queue_.empty(); }
  const Traffic& traffic() const { return traffic_; }

  /// Writes a bounded amount. False if the stream is full.
  bool write(Stream& stream);
  /// Reads a bounded amount. False if the stream has ended, between two frames.
  bool read(Stream& stream);

 private:
  void fill_batch();
  bool write_batch(Stream& stream);
  void retire(std::size_t written);
  void parse(std::span<const std::byte> bytes);
  void advance_payload(std::size_t bytes);

  FrameSink& sink_;
  Traffic traffic_;

  FairQueue<OutgoingFrame> queue_;
  /// Frames whose order on the stream is settled. `written_` bytes of the first have gone.
  std::deque<OutgoingFrame> batch_;
  std::size_t written_ = 0;

  FrameHeader incoming_;
  std::size_t header_read_ = 0;
  std::size_t payload_read_ = 0;
  /// Lets one read bring in a header with its payload, or many small frames.
  std::vector<std::byte> overflow_;
};

/// The links to all other nodes.
class Transport {
 public:
  /// Opens the link if this is its first use.
  virtual void send(const shm::Token& node, OutgoingFrame frame) = 0;
  virtual void withdraw(const shm::Token& node, const SendWaiter& waiter) = 0;

 protected:
  ~Transport() = default;
};

}  // namespace huddle::daemon
