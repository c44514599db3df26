#pragma once

#include <array>
#include <cstdint>
#include <string>

#include "base/token.h"

namespace huddle::daemon {

/// The secret that all of a cluster's daemons hold. Each use has a key of its own, by HKDF.
struct ClusterKey {
  using Bytes = std::array<std::uint8_t, 32>;

  /// The file holds one word of 32 to 1,024 printable characters. Space around it, line ends and a
  /// byte-order mark are no part of it. Throws if it does not, or if everyone may read it.
  static ClusterKey read(const std::string& path);

  /// The secret half of the one CURVE key pair that every daemon uses, at both ends.
  Bytes curve{};
  /// TLS's pre-shared key.
  Bytes tls{};
  /// Public, so that a join can tell at once that two daemons' keys differ.
  Token fingerprint;
};

}  // namespace huddle::daemon
