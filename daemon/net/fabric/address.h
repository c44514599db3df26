#pragma once

#include <array>
#include <cstdint>

namespace huddle::daemon {

/// What the other end needs in order to send to one connection through libfabric.
struct FabricAddress {
  /// A random number that names the connection. Only the two daemons know it.
  std::uint64_t connection = 0;
  /// The endpoint's name, in the provider's format.
  std::uint32_t format = 0;
  std::uint32_t size = 0;
  std::array<char, 128> name{};
};

}  // namespace huddle::daemon
