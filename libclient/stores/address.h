// The addresses at which a store's server is dialled, and those on which it listens.
#pragma once

#include "base/socket_address.h"

namespace huddle::client {

/// Returns at least one address. Throws StoreLost for a name that is not known.
std::vector<SocketAddress> resolve_store(const std::string& host, std::uint16_t port);

/// The addresses to listen on so that every client that dials `host` gets through. Usually these
/// are `resolved`, the addresses that `host` has here. But many machines resolve their own name to
/// loopback, and cannot tell which address others use for them. Then the server listens on all.
std::vector<SocketAddress> listening_addresses(const std::string& host,
                                               std::vector<SocketAddress> resolved);

}  // namespace huddle::client
