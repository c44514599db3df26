#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace huddle {

/// A host and a TCP port, as users write them: "HOST:PORT" or "[IPV6]:PORT".
struct HostPort {
  /// Splits the text at its last colon. Returns nothing unless a port from 0 to 65535 follows that.
  /// The host is not checked, and may be empty.
  static std::optional<HostPort> parse(std::string_view text);

  /// Puts an IPv6 address in brackets, unless it has them.
  std::string text() const;

  /// A name or a numeric address. `parse` removes the brackets.
  std::string host;
  std::uint16_t port = 0;
};

}  // namespace huddle
