#pragma once

#include <sys/uio.h>

#include <cstddef>
#include <optional>
#include <span>

namespace huddle::daemon {

/// The whole of what a link asks of a transport: ordered bytes both ways, without blocking. Both
/// calls return the bytes moved, which may be 0, and throw StatusError if the connection breaks.
class Stream {
 public:
  virtual ~Stream() = default;

  virtual std::size_t write(std::span<const iovec> parts) = 0;
  /// Nothing once the other end has closed, and all that it wrote has been read.
  virtual std::optional<std::size_t> read(std::span<const iovec> parts) = 0;
};

}  // namespace huddle::daemon
