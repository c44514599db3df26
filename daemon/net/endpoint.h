// IP addresses: parsing them, finding this node's, and choosing among a peer's.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/socket_address.h"
#include "shm/messages/roster.h"

namespace huddle::daemon {

struct Endpoint {
  /// Numeric. A link-local IPv6 address ends in % and this machine's interface.
  std::string address;
  std::uint16_t port = 0;

  /// "ADDR:PORT" or "[ADDR]:PORT". A host name is resolved, and no ADDR means all interfaces.
  static Endpoint parse(const std::string& text);
  static Endpoint all_interfaces();

  bool is_ipv6() const { return address.find(':') != std::string::npos; }
  bool is_wildcard() const { return address == "0.0.0.0" || address == "::"; }
  Endpoint next_port() const { return {address, static_cast<std::uint16_t>(port + 1)}; }
  std::string text() const;
  /// Throws unless the address is numeric.
  SocketAddress socket_address() const;
};

struct ListenAddresses {
  /// At least one.
  std::vector<std::string> addresses;
  /// 0 finds a free one.
  std::uint16_t port = 0;
  /// They were read from the interfaces, which list an IPv6 address before it can be used.
  bool may_be_tentative = false;
};

/// The addresses at which a socket bound to `bound` can be reached, loopback last. For a wildcard,
/// those of the `interfaces` named (separated by commas), or else of all that are up. An
/// interface's link-local address counts only if it has no other, and only if it is named or no
/// interface has a better one.
std::vector<std::string> addresses_to_announce(const Endpoint& bound,
                                               const std::string& interfaces);

/// One of loopback's, if that is up.
std::optional<std::string> loopback_address();

bool listens_only_on_loopback(const shm::NodeInfo& node);

/// The address by which `self` is most likely to reach `peer`, judged from the interfaces alone.
/// A link-local one is taken to be on the link that `self` has such an address on.
std::optional<std::string> choose_address(const shm::NodeInfo& self, const shm::NodeInfo& peer);

}  // namespace huddle::daemon
