#pragma once

#include <sys/uio.h>

#include <cstddef>
#include <optional>
#include <span>

namespace huddle::daemon {

/// Limits the system calls on one stream in one turn of the loop, so that a busy link does not hold
/// it up. Bare headers count too, and a lower limit slows calls of 1 to 16 MiB.
inline constexpr int kMaxCallsPerTurn = 6;

/// All that a StreamConnection needs: an ordered, non-blocking byte stream in each direction.
/// Both calls return the bytes moved, which may be 0, and throw StatusError if the connection
/// breaks.
class Stream {
 public:
  virtual ~Stream() = default;

  virtual std::size_t write(std::span<const iovec> parts) = 0;
  /// Returns nullopt at the end of the stream.
  virtual std::optional<std::size_t> read(std::span<const iovec> parts) = 0;
};

}  // namespace huddle::daemon
