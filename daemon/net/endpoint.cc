#include "daemon/net/endpoint.h"

#include <netdb.h>
#include <netinet/in.h>

#include <algorithm>
#include <array>
#include <functional>

#include "base/descriptor.h"
#include "base/host_port.h"
#include "daemon/net/interfaces.h"

namespace huddle::daemon {
namespace {

SocketAddress first_address(const std::string& host, std::uint16_t port, bool only_numeric) {
  const Resolution found = resolve(host, port, only_numeric);
  if (!found.addresses.empty()) return found.addresses.front();
  throw StatusError(HUDDLE_ERROR_ARGUMENT, concat(quote(host), " is no address: ", found.failure));
}

}  // namespace

Endpoint Endpoint::of(const sockaddr* address) {
  std::array<char, NI_MAXHOST> text{};
  const socklen_t size = address->sa_family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
  getnameinfo(address, size, text.data(), text.size(), nullptr, 0, NI_NUMERICHOST);
  // A socket that listens on all interfaces shows an IPv4 address behind this prefix.
  std::string_view numeric = text.data();
  if (numeric.starts_with("::ffff:") && numeric.find('.') != std::string::npos) {
    numeric.remove_prefix(7);
  }
  return {std::string(numeric)};
}

Endpoint Endpoint::parse(const std::string& text) {
  const auto given = HostPort::parse(text);
  if (!given) {
    throw StatusError(HUDDLE_ERROR_ARGUMENT,
                      concat(quote(text), " is not ADDR:PORT, with a PORT from 0 to 65535"));
  }
  const auto& [host, port] = *given;
  if (host.empty()) return {all_interfaces().address, port};
  return {of(first_address(host, port, /*only_numeric=*/false).get()).address, port};
}

Endpoint Endpoint::all_interfaces() {
  const Descriptor probe(::socket(AF_INET6, SOCK_STREAM | SOCK_CLOEXEC, 0));
  return {probe ? "::" : "0.0.0.0", 0};
}

std::string Endpoint::text() const { return HostPort{address, port}.text(); }

SocketAddress Endpoint::socket_address() const {
  return first_address(address, port, /*only_numeric=*/true);
}

std::vector<std::string> addresses_to_announce(const Endpoint& bound,
                                               const std::string& interfaces) {
  if (!bound.is_wildcard()) return {bound.address};

  std::vector<std::string> addresses;
  std::string available;
  for (const Interface& interface : interfaces_that_are_up()) {
    if (!bound.is_ipv6() && interface.bits.size() != 4) continue;
    available +=
        concat(available.empty() ? "" : ", ", interface.name, " (", interface.address, ")");
    const bool is_wanted = interfaces.empty() || interface.is_named_in(interfaces);
    if (is_wanted && std::ranges::count(addresses, interface.address) == 0) {
      addresses.push_back(interface.address);
    }
  }
  if (addresses.empty()) {
    throw StatusError(HUDDLE_ERROR_ARGUMENT,
                      concat("HUDDLE_IFNAME or GLOO_SOCKET_IFNAME is ", quote(interfaces),
                             ", but the interfaces that are up are: ", available));
  }
  const auto is_routable = [](const auto& it) { return !is_loopback(it) && !is_link_local(it); };
  if (interfaces.empty() && std::ranges::any_of(addresses, is_routable)) {
    std::erase_if(addresses, is_link_local);
  }
  std::stable_partition(addresses.begin(), addresses.end(), std::not_fn(is_loopback));
  return addresses;
}

std::optional<std::string> loopback_address() {
  for (const Interface& interface : interfaces_that_are_up()) {
    if (is_loopback(interface.address)) return interface.address;
  }
  return std::nullopt;
}

bool listens_only_on_loopback(const shm::NodeInfo& node) {
  return std::all_of(node.addresses.begin(), node.addresses.end(), is_loopback);
}

}  // namespace huddle::daemon
