// The addresses at which a store's server is dialled, and those on which it listens.
#pragma once

#include "base/socket_address.h"

namespace huddle::client {

/// Returns at least one address. Throws StoreLost for a name that is not known.
std::vector<SocketAddress> resolve_store(const std::string& host, std::uint16_t port);

/// Where to listen so that all who dial `host` get through, given what it resolves to here. Usually
/// that is those addresses. But many machines resolve their own name to loopback. Other machines
/// then know this one by an address that cannot be told from here, so it listens on all.
std::vector<SocketAddress> listening_addresses(const std::string& host,
                                               std::vector<SocketAddress> resolved);

}  // namespace huddle::client
