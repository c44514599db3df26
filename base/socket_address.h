// Resolving a host, and connecting to it over TCP without blocking.
#pragma once

#include <netinet/in.h>
#include <sys/socket.h>

#include <cstdint>
#include <string>
#include <vector>

namespace huddle {

/// An IPv4 or IPv6 address and a port, in the form that system calls take.
struct SocketAddress {
  /// The two ends of a socket. An end that has no address gives all zeros.
  static SocketAddress local_end(int socket);
  static SocketAddress remote_end(int socket);

  const sockaddr* get() const { return &any; }
  socklen_t size() const { return is_v6() ? sizeof v6 : sizeof v4; }
  bool is_v6() const { return any.sa_family == AF_INET6; }
  bool is_loopback() const;
  bool is_wildcard() const;
  std::uint16_t port() const { return ntohs(is_v6() ? v6.sin6_port : v4.sin_port); }
  SocketAddress with_port(std::uint16_t port) const;
  bool operator==(const SocketAddress& other) const;

  union {
    sockaddr_in6 v6{};
    sockaddr_in v4;
    sockaddr any;
  };
};

struct Resolution {
  /// Each address once, in the resolver's order of preference. Empty if the lookup failed.
  std::vector<SocketAddress> addresses;
  /// Why it failed, in the resolver's words.
  const char* failure = nullptr;
  /// The errno, if it was a system call that failed.
  int system_code = 0;
};

/// Looks up a host name or a numeric address. This may wait for DNS, unless `only_numeric` is set.
Resolution resolve(const std::string& host, std::uint16_t port, bool only_numeric = false);

/// Returns a new non-blocking TCP socket of the address's family, or -1 with errno set.
int open_tcp_socket(const SocketAddress& address);

/// Starts to connect a non-blocking socket. Returns an errno if that failed at once, or else 0.
int start_connect(int socket, const SocketAddress& address);

/// Returns 0 if the connection was made, or else an errno. Call it once the socket is writable.
int finish_connect(int socket);

}  // namespace huddle
