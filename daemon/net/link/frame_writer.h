#pragma once

#include <vector>

#include "daemon/net/link/frame_reader.h"

namespace huddle::daemon {

/// The sending half of a connection over a stream. It takes frames from the link as the stream has
/// room, and writes several with one call where it can.
class FrameWriter {
 public:
  enum class Outcome {
    /// There is nothing more to write, until the link wakes the connection or the reader owes an
    /// acknowledgement.
    kIdle,
    kHasMore,
    kBlocked,
  };

  FrameWriter(Link& link, Connection& connection) : link_(link), connection_(connection) {}

  /// Writes a bounded amount. Each header acknowledges what `reader` has received.
  Outcome write(Stream& stream, FrameReader& reader);
  /// How many frames have been written in full.
  std::uint64_t sent() const { return sent_; }

 private:
  /// A frame with its header, or a bare header.
  struct Part {
    WireHeader header;
    std::shared_ptr<const OutgoingFrame> frame;
  };

  /// Returns whether the link may have more frames.
  bool fill_batch(const FrameReader& reader);
  /// Returns false if the stream is full.
  bool write_batch(Stream& stream, FrameReader& reader);

  Link& link_;
  Connection& connection_;
  std::uint64_t sent_ = 0;
  /// It is empty between calls, so that a stalled stream keeps no send from completing.
  std::vector<Part> batch_;
  /// How much has been written of the next part, and that part's header.
  std::size_t begun_ = 0;
  WireHeader begun_header_;
  bool is_commit_due_ = false;
  bool is_ping_due_ = false;
};

}  // namespace huddle::daemon
