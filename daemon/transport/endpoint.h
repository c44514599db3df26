// IP addresses: parsing them, finding this node's, and choosing among a peer's.
#pragma once

#include <sys/socket.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "shm/roster.h"

namespace huddle::daemon {

struct Endpoint {
  /// Numeric.
  std::string address;
  std::uint16_t port = 0;

  /// "ADDR:PORT" or "[ADDR]:PORT". A host name is resolved, and no ADDR means all interfaces.
  static Endpoint parse(const std::string& text);
  static Endpoint all_interfaces();

  bool is_ipv6() const { return address.find(':') != std::string::npos; }
  bool is_wildcard() const { return address == "0.0.0.0" || address == "::"; }
  Endpoint next_port() const { return {address, static_cast<std::uint16_t>(port + 1)}; }
  std::string text() const;
};

struct SocketAddress {
  /// Throws unless the address is numeric.
  explicit SocketAddress(const Endpoint& endpoint);

  const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&storage); }

  sockaddr_storage storage{};
  socklen_t size = 0;
};

/// The addresses at which a socket bound to `bound` can be reached, loopback last. For a wildcard,
/// those of the `interfaces` named (separated by commas), or else of all that are up.
std::vector<std::string> addresses_to_announce(const Endpoint& bound,
                                               const std::string& interfaces);

bool listens_only_on_loopback(const shm::NodeCard& node);

/// The address by which `self` is most likely to reach `peer`, judged from the interfaces alone.
std::optional<std::string> choose_address(const shm::NodeCard& self, const shm::NodeCard& peer);

}  // namespace huddle::daemon
