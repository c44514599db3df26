#pragma once

#include <optional>
#include <span>
#include <vector>

#include "daemon/net/tcp/stream.h"
#include "daemon/net/tcp/wire.h"

namespace huddle::daemon {

/// The receiving half of a Link. It reads payloads straight into their buffers, and drops the
/// frames that it has already received over an earlier connection.
class FrameReader {
 public:
  explicit FrameReader(FrameSink& sink) : sink_(sink) {}

  /// Reads a bounded amount. Returns false if the stream has ended cleanly, between two frames.
  bool read(Stream& stream);
  /// Forgets the frame that was arriving, because the next stream will bring it again.
  void rewind();

  /// The number of the last frame that has arrived.
  std::uint64_t received() const { return received_; }
  /// The number of the last frame that the other end says it has received.
  std::uint64_t acknowledged() const { return acknowledged_; }
  /// Whether the other end should be told `received` without waiting for other traffic.
  bool owes_ack() const;
  void note_ack_sent() {
    is_ack_awaited_ = false;
    unacknowledged_bytes_ = 0;
  }
  std::uint64_t bytes_read() const { return bytes_read_; }

 private:
  /// Null if the payload is to be dropped.
  std::byte* payload_buffer();
  void parse(std::span<const std::byte> bytes);
  void on_header();
  void advance_payload(std::size_t bytes);
  void finish(const WireHeader& header, bool is_valid);

  FrameSink& sink_;
  std::uint64_t received_ = 0;
  std::uint64_t acknowledged_ = 0;
  bool is_ack_awaited_ = false;
  std::size_t unacknowledged_bytes_ = 0;
  std::uint64_t bytes_read_ = 0;

  WireHeader incoming_;
  std::size_t header_read_ = 0;
  std::size_t payload_read_ = 0;
  /// A frame that has arrived whole, and that the next header decides on.
  std::optional<WireHeader> uncommitted_;
  /// Takes what a read returns beyond the current payload, so that one read can bring in a header
  /// with its payload, or many small frames.
  std::vector<std::byte> overflow_;
};

}  // namespace huddle::daemon
