// The header that precedes each frame on a TCP connection.
#pragma once

#include "daemon/net/frame.h"

namespace huddle::daemon {

struct WireHeader {
  /// The sender wants an acknowledgement at once, and not only when other traffic carries one.
  static constexpr std::uint64_t kAwaitsAck = 1;
  /// The frame counts only if the next header has kCommits.
  static constexpr std::uint64_t kAwaitsCommit = 2;
  /// The payload of the previous frame was intact when its last byte had been written.
  static constexpr std::uint64_t kCommits = 4;

  FrameHeader frame;
  /// A link's numbers rise, with gaps. It is 0 in a bare header, which carries no frame.
  std::uint64_t number = 0;
  /// The number of the last frame that the sender has received.
  std::uint64_t acknowledged = 0;
  std::uint64_t flags = 0;

  bool has(std::uint64_t flag) const { return (flags & flag) != 0; }
  std::size_t bytes_with_payload() const { return sizeof *this + frame.bytes; }
};

static_assert(sizeof(WireHeader) == 64 && std::has_unique_object_representations_v<WireHeader>);

}  // namespace huddle::daemon
