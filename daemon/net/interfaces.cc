#include "daemon/net/interfaces.h"

#include <ifaddrs.h>
#include <net/if.h>

#include <memory>
#include <set>

#include "base/descriptor.h"
#include "daemon/net/endpoint.h"

namespace huddle::daemon {
namespace {

std::vector<std::uint8_t> octets(const sockaddr* address) {
  const bool v4 = address->sa_family == AF_INET;
  const auto* first = reinterpret_cast<const std::uint8_t*>(address) +
                      (v4 ? offsetof(sockaddr_in, sin_addr) : offsetof(sockaddr_in6, sin6_addr));
  return {first, first + (v4 ? 4 : 16)};
}

/// The name after a % is left out, since it may be that of another machine's interface.
std::vector<std::uint8_t> octets(const std::string& address) {
  return octets(Endpoint{address.substr(0, address.find('%')), 0}.socket_address().get());
}

}  // namespace

bool Interface::is_named_in(std::string_view list_with_commas) const {
  return concat(",", list_with_commas, ",").find(concat(",", name, ",")) != std::string::npos;
}

bool Interface::has_address(const std::string& other) const { return octets(other) == bits; }

bool Interface::is_on_subnet(const std::string& other) const {
  const std::vector<std::uint8_t> its = octets(other);
  if (its.size() != bits.size()) return false;
  for (std::size_t i = 0; i < bits.size(); ++i) {
    if (((bits[i] ^ its[i]) & mask[i]) != 0) return false;
  }
  return true;
}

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
    all.push_back({it->ifa_name, Endpoint::of(it->ifa_addr).address, octets(it->ifa_addr),
                   octets(it->ifa_netmask)});
    if (!is_link_local(all.back().address)) with_ordinary_address.insert(it->ifa_name);
  }
  std::erase_if(all, [&](const Interface& it) {
    return is_link_local(it.address) && with_ordinary_address.contains(it.name);
  });
  return all;
}

}  // namespace huddle::daemon
