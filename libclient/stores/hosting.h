#pragma once

#include "libclient/stores/tcp_server.h"
#include "libclient/stores/url.h"

namespace huddle::client {

/// The server that this process runs at a tcp:// URL. It is started unless it is running, so that
/// joins on several threads share a port.
std::shared_ptr<TcpServer> host_store(const StoreUrl& url);

}  // namespace huddle::client
