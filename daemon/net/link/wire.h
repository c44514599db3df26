// The header that precedes each frame on a connection.
#pragma once

#include "base/error.h"
#include "base/text.h"
#include "daemon/net/frame.h"

namespace huddle::daemon {

struct WireHeader {
  /// The sender wants an acknowledgement at once, and not only when other traffic carries one.
  static constexpr std::uint16_t kAwaitsAck = 1;
  /// The frame counts only if a later header commits it. On a stream, that is the next header.
  static constexpr std::uint16_t kAwaitsCommit = 2;
  /// The payload of that frame was intact when its last byte had been read.
  static constexpr std::uint16_t kCommits = 4;
  /// The frame may be delivered before earlier ones.
  static constexpr std::uint16_t kIsBulk = 8;

  FrameHeader frame;
  /// The frame's number on its link. It is 0 in a bare header, which carries no frame.
  std::uint64_t number = 0;
  /// The link's frames below this number have all been acknowledged.
  std::uint64_t floor = 0;
  /// How many frames the sender has received on this connection, modulo 2^32.
  std::uint32_t acknowledged = 0;
  std::uint16_t flags = 0;
  /// How many connections for bulk frames the sender wants on this connection's path.
  std::uint16_t width = 0;

  bool has(std::uint16_t flag) const { return (flags & flag) != 0; }
  std::size_t bytes_with_payload() const { return sizeof *this + frame.bytes; }
  /// Throws unless a daemon could have sent this header.
  void check() const {
    if (frame.bytes > (number != 0 ? kMaxFrameBytes : 0)) {
      throw StatusError(HUDDLE_ERROR_DAEMON_LOST,
                        concat("it sent a frame of ", frame.bytes, " bytes"));
    }
  }
};

static_assert(sizeof(WireHeader) == 64 && std::has_unique_object_representations_v<WireHeader>);

}  // namespace huddle::daemon
