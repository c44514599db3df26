#include "libclient/stores/address.h"

#include <arpa/inet.h>
#include <netdb.h>

#include <cstring>

#include "libclient/stores/store.h"

namespace huddle::client {
namespace {

bool means_the_same_everywhere(std::string host) {
  for (char& c : host) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  if (host.ends_with('.')) host.pop_back();
  in_addr number{};
  return host.find(':') != std::string::npos || inet_aton(host.c_str(), &number) != 0 ||
         host == "localhost" || host == "localhost.localdomain" || host == "localhost6" ||
         host == "ip6-localhost" || host == "ip6-loopback" || host.ends_with(".localhost");
}

}  // namespace

Address Address::of(int socket, int (*end)(int, sockaddr*, socklen_t*)) {
  Address address;
  socklen_t size = sizeof address.v6;
  end(socket, &address.any, &size);
  return address;
}

bool Address::is_loopback() const {
  return is_v6() ? IN6_IS_ADDR_LOOPBACK(&v6.sin6_addr) : ntohl(v4.sin_addr.s_addr) >> 24 == 127;
}

bool Address::is_wildcard() const {
  return is_v6() ? IN6_IS_ADDR_UNSPECIFIED(&v6.sin6_addr) : v4.sin_addr.s_addr == INADDR_ANY;
}

bool Address::operator==(const Address& other) const {
  return size() == other.size() && std::memcmp(get(), other.get(), size()) == 0;
}

std::vector<Address> resolve(const std::string& host, std::uint16_t port) {
  const addrinfo hints{.ai_family = AF_UNSPEC, .ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  if (const int code = getaddrinfo(host.c_str(), nullptr, &hints, &first); code != 0) {
    const std::string action = "cannot resolve " + quote(host);
    throw StoreLost(code == EAI_SYSTEM ? system_error(action).message
                                       : concat(action, ": ", gai_strerror(code)));
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(first, freeaddrinfo);
  std::vector<Address> addresses;
  for (const addrinfo* entry = first; entry != nullptr; entry = entry->ai_next) {
    Address address;
    std::memcpy(&address.v6, entry->ai_addr,
                std::min<std::size_t>(entry->ai_addrlen, sizeof address.v6));
    address.set_port(port);
    if (std::find(addresses.begin(), addresses.end(), address) == addresses.end()) {
      addresses.push_back(address);
    }
  }
  return addresses;
}

std::vector<Address> listening_addresses(const std::string& host, std::vector<Address> resolved) {
  const auto is_loopback = [](const Address& address) { return address.is_loopback(); };
  if (means_the_same_everywhere(host) ||
      std::none_of(resolved.begin(), resolved.end(), is_loopback)) {
    return resolved;
  }
  std::vector<Address> everywhere(2);
  everywhere[0].any.sa_family = AF_INET;
  everywhere[1].any.sa_family = AF_INET6;
  for (Address& address : everywhere) address.set_port(resolved.front().port());
  return everywhere;
}

}  // namespace huddle::client
