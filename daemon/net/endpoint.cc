#include "daemon/net/endpoint.h"

#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <netinet/in.h>

#include <algorithm>
#include <array>
#include <functional>
#include <memory>
#include <set>
#include <span>

#include "base/descriptor.h"
#include "base/host_port.h"

namespace huddle::daemon {
namespace {

SocketAddress first_address(const std::string& host, std::uint16_t port, bool only_numeric) {
  const Resolution found = resolve(host, port, only_numeric);
  if (!found.addresses.empty()) return found.addresses.front();
  throw StatusError(HUDDLE_ERROR_ARGUMENT, concat(quote(host), " is no address: ", found.failure));
}

std::string numeric(const sockaddr* address) {
  std::array<char, NI_MAXHOST> text{};
  const socklen_t size = address->sa_family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
  getnameinfo(address, size, text.data(), text.size(), nullptr, 0, NI_NUMERICHOST);
  return text.data();
}

std::vector<std::uint8_t> octets(const sockaddr* address) {
  const bool v4 = address->sa_family == AF_INET;
  const auto* first = reinterpret_cast<const std::uint8_t*>(address) +
                      (v4 ? offsetof(sockaddr_in, sin_addr) : offsetof(sockaddr_in6, sin6_addr));
  return {first, first + (v4 ? 4 : 16)};
}

bool is_loopback(const std::string& address) {
  return address.starts_with("127.") || address == "::1";
}

bool is_link_local(const std::string& address) { return address.starts_with("fe80:"); }

struct Interface {
  std::string name;
  std::string address;
  std::vector<std::uint8_t> bits;
  std::vector<std::uint8_t> mask;

  bool is_on_subnet(std::span<const std::uint8_t> other) const {
    if (other.size() != bits.size()) return false;
    for (std::size_t i = 0; i < bits.size(); ++i) {
      if (((bits[i] ^ other[i]) & mask[i]) != 0) return false;
    }
    return true;
  }
};

/// Returns one entry for each address of each interface. Link-local addresses are left out for an
/// interface that also has an ordinary one.
std::vector<Interface> interfaces_that_are_up() {
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) throw system_error("cannot list the network interfaces");
  const std::unique_ptr<ifaddrs, decltype(&freeifaddrs)> owner(first, freeifaddrs);
  std::vector<Interface> all;
  std::set<std::string> with_ordinary_address;
  for (const ifaddrs* it = first; it != nullptr; it = it->ifa_next) {
    if (it->ifa_addr == nullptr || it->ifa_netmask == nullptr || (it->ifa_flags & IFF_UP) == 0 ||
        (it->ifa_addr->sa_family != AF_INET && it->ifa_addr->sa_family != AF_INET6)) {
      continue;
    }
    all.push_back(
        {it->ifa_name, numeric(it->ifa_addr), octets(it->ifa_addr), octets(it->ifa_netmask)});
    if (!is_link_local(all.back().address)) with_ordinary_address.insert(it->ifa_name);
  }
  std::erase_if(all, [&](const Interface& it) {
    return is_link_local(it.address) && with_ordinary_address.contains(it.name);
  });
  return all;
}

}  // namespace

Endpoint Endpoint::parse(const std::string& text) {
  const auto given = HostPort::parse(text);
  if (!given) {
    throw StatusError(HUDDLE_ERROR_ARGUMENT,
                      concat(quote(text), " is not ADDR:PORT, with a PORT from 0 to 65535"));
  }
  const auto& [host, port] = *given;
  if (host.empty()) return {all_interfaces().address, port};
  return {numeric(first_address(host, port, /*only_numeric=*/false).get()), port};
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
    const bool is_wanted =
        interfaces.empty() ||
        concat(",", interfaces, ",").find(concat(",", interface.name, ",")) != std::string::npos;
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

std::optional<std::string> choose_address(const shm::NodeInfo& self, const shm::NodeInfo& peer) {
  if (peer.addresses.empty()) return std::nullopt;
  if (peer.network == self.network) {
    const auto loopback = std::find_if(peer.addresses.begin(), peer.addresses.end(), is_loopback);
    return loopback != peer.addresses.end() ? *loopback : peer.addresses.front();
  }

  const std::vector<Interface> own = interfaces_that_are_up();
  std::optional<std::string> routed;
  const auto own_link = std::ranges::find_if(self.addresses, is_link_local);
  for (std::string address : peer.addresses) {
    if (is_link_local(address)) {
      if (own_link == self.addresses.end()) continue;
      // The name after % is the peer's interface, so replace it with this node's.
      address = address.substr(0, address.find('%')) +
                own_link->substr(std::min(own_link->find('%'), own_link->size()));
    }
    const auto bits = octets(Endpoint{address, 0}.socket_address().get());
    const auto any = [&](const auto& test) { return std::any_of(own.begin(), own.end(), test); };
    // Skip an address that this node has too, such as a container bridge's: it would lead back
    // here.
    if (is_loopback(address) || any([&](const Interface& it) { return it.bits == bits; })) continue;
    if (any([&](const Interface& it) { return it.is_on_subnet(bits); })) return address;
    if (!routed) routed = address;
  }
  return routed;
}

}  // namespace huddle::daemon
