#pragma once

#include <optional>
#include <span>
#include <vector>

#include "daemon/net/link/incoming_frame.h"
#include "daemon/net/link/stream.h"

namespace huddle::daemon {

/// The receiving half of a connection over a stream. It reads payloads straight into their buffers.
class FrameReader {
 public:
  enum class Outcome {
    /// The stream has nothing more for now.
    kDrained,
    kHasMore,
    /// The next frame has no receive yet, but the engines are about to post some. Reading again
    /// once they have run may save a copy.
    kAwaitsEngines,
    /// The stream has ended cleanly, between two frames.
    kEnded,
  };

  FrameReader(Link& link, Connection& connection) : link_(link), connection_(connection) {}

  /// Reads a bounded amount. The connection has written `sent` frames in full.
  Outcome read(Stream& stream, std::uint64_t sent);

  /// How many frames have arrived.
  std::uint32_t received() const { return received_; }
  /// Whether the other end should be told `received` without waiting for other traffic.
  bool owes_ack() const;
  void note_ack_sent() {
    is_ack_awaited_ = false;
    unacknowledged_bytes_ = 0;
  }

 private:
  /// Uses up `unparsed_`, unless it returns false to wait for the engines.
  bool parse(std::uint64_t sent);
  /// Returns false to wait for the engines, which it does at most once for a frame.
  bool on_header(std::uint64_t sent);
  void begin_payload();
  void advance_payload(std::size_t bytes);
  void finish(bool is_valid);

  Link& link_;
  Connection& connection_;
  std::uint32_t received_ = 0;
  bool is_ack_awaited_ = false;
  std::size_t unacknowledged_bytes_ = 0;

  WireHeader header_;
  bool is_new_ = false;
  std::size_t header_read_ = 0;
  std::size_t payload_read_ = 0;
  /// The frame whose payload is being read. If no whole header has been read, it is one that has
  /// arrived and that the next header decides on.
  std::optional<IncomingFrame> frame_;
  /// Takes what a read returns beyond the current payload, so that one read can bring in a header
  /// with its payload, or many small frames.
  std::vector<std::byte> overflow_;
  std::span<const std::byte> unparsed_;
};

}  // namespace huddle::daemon
