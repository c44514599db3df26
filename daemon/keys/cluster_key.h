#pragma once

#include <array>
#include <cstdint>
#include <string>

#include "base/token.h"

namespace huddle::daemon {

/// The secret that all of a cluster's daemons hold. HKDF derives a separate key for each use.
struct ClusterKey {
  using Bytes = std::array<std::uint8_t, 32>;

  /// Reads a file that holds one word of 32 to 1,024 printable characters, ignoring surrounding
  /// white space and a byte-order mark. Throws if it holds anything else, or is open to every user.
  static ClusterKey read(const std::string& path);

  /// The private key of the one CURVE key pair that every daemon uses, as both client and server.
  Bytes curve{};
  /// TLS's pre-shared key.
  Bytes tls{};
  /// This is not secret. It lets a join tell at once that two daemons have different keys.
  Token fingerprint;
};

}  // namespace huddle::daemon
