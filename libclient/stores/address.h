#pragma once

#include <netinet/in.h>

#include <cstdint>
#include <string>
#include <vector>

namespace huddle::client {

/// An IPv4 or IPv6 address and a port.
struct Address {
  /// Which end of a socket: getsockname or getpeername.
  static Address of(int socket, int (*end)(int, sockaddr*, socklen_t*));

  const sockaddr* get() const { return &any; }
  socklen_t size() const { return is_v6() ? sizeof v6 : sizeof v4; }
  bool is_v6() const { return any.sa_family == AF_INET6; }
  bool is_loopback() const;
  bool is_wildcard() const;
  std::uint16_t port() const { return ntohs(is_v6() ? v6.sin6_port : v4.sin_port); }
  void set_port(std::uint16_t port) { (is_v6() ? v6.sin6_port : v4.sin_port) = htons(port); }
  bool operator==(const Address& other) const;

  union {
    sockaddr_in6 v6{};
    sockaddr_in v4;
    sockaddr any;
  };
};

/// Never empty. Throws StoreLost for a name that is not known.
std::vector<Address> resolve(const std::string& host, std::uint16_t port);

/// Where to listen so that all who dial `host` get through, given what it resolves to here. That is
/// those addresses, unless a name other than localhost gives loopback. Other machines then know
/// this one by an address that cannot be told from here, so it is all of them.
std::vector<Address> listening_addresses(const std::string& host, std::vector<Address> resolved);

}  // namespace huddle::client
