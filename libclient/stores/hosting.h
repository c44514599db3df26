#pragma once

#include <functional>

#include "libclient/stores/tcp_server.h"
#include "libclient/stores/url.h"

namespace huddle::client {

struct HostingOptions {
  /// No other machine will dial it.
  bool is_for_this_machine = false;
  /// Called each time that the port is found to be taken. It may throw.
  std::function<void()> while_busy = [] {};
};

/// The server that this process runs at a tcp:// URL. It is started unless it is running, so that
/// joins on several threads share a port.
std::shared_ptr<TcpServer> host_store(const StoreUrl& url, const HostingOptions& options = {});

}  // namespace huddle::client
