#include "base/socket_address.h"

#include <netdb.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <memory>

namespace huddle {

SocketAddress SocketAddress::local_end(int socket) {
  SocketAddress address;
  socklen_t size = sizeof address.v6;
  getsockname(socket, &address.any, &size);
  return address;
}

SocketAddress SocketAddress::remote_end(int socket) {
  SocketAddress address;
  socklen_t size = sizeof address.v6;
  getpeername(socket, &address.any, &size);
  return address;
}

bool SocketAddress::is_loopback() const {
  return is_v6() ? IN6_IS_ADDR_LOOPBACK(&v6.sin6_addr) : ntohl(v4.sin_addr.s_addr) >> 24 == 127;
}

bool SocketAddress::is_wildcard() const {
  return is_v6() ? IN6_IS_ADDR_UNSPECIFIED(&v6.sin6_addr) : v4.sin_addr.s_addr == INADDR_ANY;
}

SocketAddress SocketAddress::with_port(std::uint16_t port) const {
  SocketAddress address = *this;
  (is_v6() ? address.v6.sin6_port : address.v4.sin_port) = htons(port);
  return address;
}

bool SocketAddress::operator==(const SocketAddress& other) const {
  return size() == other.size() && std::memcmp(get(), other.get(), size()) == 0;
}

Resolution resolve(const std::string& host, std::uint16_t port, bool only_numeric) {
  const addrinfo hints{.ai_flags = only_numeric ? AI_NUMERICHOST : 0, .ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  if (const int code = getaddrinfo(host.c_str(), nullptr, &hints, &first); code != 0) {
    const int system_code = code == EAI_SYSTEM ? errno : 0;
    return {.failure = gai_strerror(code), .system_code = system_code};
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(first, freeaddrinfo);
  std::vector<SocketAddress> addresses;
  for (const addrinfo* entry = first; entry != nullptr; entry = entry->ai_next) {
    SocketAddress address;
    std::memcpy(&address.v6, entry->ai_addr,
                std::min<std::size_t>(entry->ai_addrlen, sizeof address.v6));
    address = address.with_port(port);
    if (std::ranges::count(addresses, address) == 0) addresses.push_back(address);
  }
  return {std::move(addresses)};
}

int open_tcp_socket(const SocketAddress& address) {
  return ::socket(address.any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
}

int start_connect(int socket, const SocketAddress& address) {
  return ::connect(socket, address.get(), address.size()) == 0 || errno == EINPROGRESS ? 0 : errno;
}

int finish_connect(int socket) {
  int code = 0;
  socklen_t size = sizeof code;
  getsockopt(socket, SOL_SOCKET, SO_ERROR, &code, &size);
  return code;
}

}  // namespace huddle
