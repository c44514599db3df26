#pragma once

#include <memory>

#include "libclient/connection.h"

namespace huddle::client {

/// Connects to HUDDLE_SOCKET, else to the system service, else to this user's private daemon,
/// which it starts if need be. The daemon has answered Hello.
std::shared_ptr<Connection> connect_to_daemon(shm::Time deadline);

}  // namespace huddle::client
