#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace huddle::daemon {

/// One address of a network interface.
struct Interface {
  std::string name;
  /// Numeric, as in Endpoint.
  std::string address;
  std::vector<std::uint8_t> bits;
  std::vector<std::uint8_t> mask;

  bool is_named_in(std::string_view list_with_commas) const;
  bool has_address(const std::string& other) const;
  bool is_on_subnet(const std::string& other) const;
};

/// Returns one entry for each address of each interface. Link-local addresses are left out for an
/// interface that also has an ordinary one.
std::vector<Interface> interfaces_that_are_up();

inline bool is_loopback(const std::string& address) {
  return address.starts_with("127.") || address == "::1";
}
inline bool is_link_local(const std::string& address) { return address.starts_with("fe80:"); }

}  // namespace huddle::daemon
