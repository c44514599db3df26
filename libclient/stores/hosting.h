#pragma once

#include <functional>

#include "libclient/stores/tcp_server.h"
#include "libclient/stores/url.h"

namespace huddle::client {

struct HostingOptions {
  /// No other machine will connect to the store.
  bool is_for_this_machine = false;
  /// Called each time that the port is found to be taken. It may throw.
  std::function<void()> while_busy = [] {};
};

/// Returns this process's server at a tcp:// URL, and starts it if it is not running. Joins on
/// several threads therefore share a port.
std::shared_ptr<TcpServer> host_store(const StoreUrl& url, const HostingOptions& options = {});

}  // namespace huddle::client
