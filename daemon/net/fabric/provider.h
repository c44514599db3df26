// Finding out whether this node can use libfabric, and with which provider and device.
#pragma once

#include <cstddef>
#include <string>

#include "base/environment.h"
#include "daemon/net/fabric/library.h"
#include "shm/messages/status.h"

namespace huddle::daemon {

/// Sets the variables that libfabric and the libraries below it read, unless the user has. It must
/// precede the start of any thread.
void prepare_environment_for_libfabric();

/// Decides whether the daemon uses libfabric. With `auto`, it loads the library only on a machine
/// that has an RDMA device, because that takes a good part of a second.
shm::TransportStatus choose_provider(TransportChoice choice, bool has_cluster_key);

/// The provider's device that has this IP address. If none has, RDMA devices take turns by `path`.
FabricInfo find_device(const std::string& provider, const std::string& address, std::size_t path);

/// How many bytes this process may lock in memory.
std::size_t lockable_bytes();

}  // namespace huddle::daemon
