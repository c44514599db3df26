#include "libclient/stores/address.h"

#include <arpa/inet.h>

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

std::vector<SocketAddress> resolve_store(const std::string& host, std::uint16_t port) {
  Resolution found = resolve(host, port);
  if (!found.addresses.empty()) return std::move(found.addresses);
  const std::string action = "cannot resolve " + quote(host);
  throw StoreLost(found.system_code != 0 ? system_error(action, found.system_code).message
                                         : concat(action, ": ", found.failure));
}

std::vector<SocketAddress> listening_addresses(const std::string& host,
                                               std::vector<SocketAddress> resolved) {
  const auto is_loopback = [](const SocketAddress& address) { return address.is_loopback(); };
  if (means_the_same_everywhere(host) ||
      std::none_of(resolved.begin(), resolved.end(), is_loopback)) {
    return resolved;
  }
  std::vector<SocketAddress> everywhere(2);
  everywhere[0].any.sa_family = AF_INET;
  everywhere[1].any.sa_family = AF_INET6;
  for (SocketAddress& address : everywhere) address = address.with_port(resolved.front().port());
  return everywhere;
}

}  // namespace huddle::client
