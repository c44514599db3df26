// IP addresses: parsing them, and finding this node's.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/clock.h"
#include "base/socket_address.h"
#include "shm/messages/roster.h"

namespace huddle::daemon {

struct Endpoint {
  /// A numeric address. A link-local IPv6 one ends in % and the name of this machine's interface.
  std::string address;
  std::uint16_t port = 0;

  /// "ADDR:PORT" or "[ADDR]:PORT". A host name is resolved, and no ADDR means all interfaces.
  static Endpoint parse(const std::string& text);
  /// The address alone, with port 0.
  static Endpoint of(const sockaddr* address);
  static Endpoint all_interfaces();

  bool is_ipv6() const { return address.find(':') != std::string::npos; }
  bool is_wildcard() const { return address == "0.0.0.0" || address == "::"; }
  Endpoint next_port() const { return {address, static_cast<std::uint16_t>(port + 1)}; }
  std::string text() const;
  /// Throws unless the address is numeric.
  SocketAddress socket_address() const;
};

struct ListenAddresses {
  /// There is always at least one.
  std::vector<std::string> addresses;
  /// With 0, a free port is chosen.
  std::uint16_t port = 0;
  /// The addresses were read from the interfaces, which list an IPv6 address before it is usable.
  bool may_be_tentative = false;
  /// How long to wait for a port that is in use.
  Duration patience{};
};

/// The addresses at which a socket bound to `bound` can be reached, with loopback last. For a
/// wildcard, these are the addresses of `interfaces` (a comma-separated list), or of all interfaces
/// that are up if that is empty. A link-local address is included only if its interface has no
/// other, and either that interface is named or no interface has a routable address.
std::vector<std::string> addresses_to_announce(const Endpoint& bound,
                                               const std::string& interfaces);

/// An address of the loopback interface, if that is up.
std::optional<std::string> loopback_address();

bool listens_only_on_loopback(const shm::NodeInfo& node);

}  // namespace huddle::daemon
