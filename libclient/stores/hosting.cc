#include "libclient/stores/hosting.h"

#include "base/machine.h"
#include "libclient/stores/address.h"

namespace huddle::client {
namespace {

/// How long to wait for a busy port. The previous join's server may be just about to close it.
constexpr std::chrono::seconds kBusyPortTimeout{3};

/// The running servers, by fork depth and URL: a forked child has none of its parent's server
/// threads. Guarded by fork_mutex().
auto& servers() {
  static auto* const all = new std::map<std::pair<unsigned, std::string>, std::weak_ptr<TcpServer>>;
  return *all;
}

std::shared_ptr<TcpServer> find_server(const std::string& url) {
  const std::lock_guard lock(fork_mutex());
  std::erase_if(servers(), [](const auto& entry) { return entry.second.expired(); });
  const auto found = servers().find({fork_depth(), url});
  return found == servers().end() ? nullptr : found->second.lock();
}

/// Returns an errno, or 0.
int listen_at(const UnsharedDescriptor& socket, const SocketAddress& address, bool v6_only) {
  if (socket.error() != 0) return socket.error();
  // The last server's connections may be in TIME_WAIT.
  socket.set_option(SOL_SOCKET, SO_REUSEADDR, 1);
  if (address.is_v6()) socket.set_option(IPPROTO_IPV6, IPV6_V6ONLY, v6_only ? 1 : 0);
  const bool listening = ::bind(socket.get(), address.get(), address.size()) == 0 &&
                         ::listen(socket.get(), 65535) == 0;
  return listening ? 0 : errno;
}

/// Listens on those of the addresses that this machine has, all on one port. Returns an errno, or
/// 0.
int listen_at(const std::vector<SocketAddress>& addresses, std::uint16_t& port,
              Listeners& listeners) {
  for (const SocketAddress& address : addresses) {
    const auto& socket = listeners.emplace_back([&] { return open_tcp_socket(address); });
    const int code = listen_at(socket, address.with_port(port), addresses.size() > 1);
    if (code == EADDRNOTAVAIL || code == EAFNOSUPPORT) {
      listeners.pop_back();
    } else if (code != 0) {
      return code;
    } else {
      port = SocketAddress::local_end(socket.get()).port();
    }
  }
  return listeners.empty() ? EADDRNOTAVAIL : 0;
}

StatusError failure(const StoreUrl& url, int code) {
  StatusError error = system_error("cannot host the store " + url.text(), code);
  if (error.status == HUDDLE_ERROR_QUOTA) return error;
  const char* advice =
      code == EADDRNOTAVAIL
          ? ". HUDDLE_STORE, or else MASTER_ADDR, must name the machine that hosts, which is rank "
            "0's"
          : ". Name another port in HUDDLE_STORE; without it, the port is MASTER_PORT + 1";
  return {HUDDLE_ERROR_STORE, error.message + advice};
}

}  // namespace

std::shared_ptr<TcpServer> host_store(const StoreUrl& url, const HostingOptions& options) {
  if (url.scheme != StoreUrl::Scheme::kTcp) {
    throw StatusError(HUDDLE_ERROR_ARGUMENT,
                      concat("only tcp://HOST:PORT can be hosted, not ", url.text()));
  }
  std::vector<SocketAddress> resolved;
  try {
    resolved = resolve_store(url.host, url.port);
  } catch (const StoreLost& loss) {
    throw StatusError(HUDDLE_ERROR_STORE, concat("cannot host the store ", url.text(),
                                                 " (HUDDLE_STORE or MASTER_ADDR): ", loss.message));
  }
  const std::vector<SocketAddress> addresses =
      options.is_for_this_machine ? resolved : listening_addresses(url.host, resolved);
  const Time deadline = Clock::now() + kBusyPortTimeout;
  for (Backoff backoff;;) {
    StoreUrl actual = url;
    // Clients cannot dial a wildcard, so give them the host's name.
    if (resolved.front().is_wildcard()) actual.host = host_name();
    if (auto running = find_server(actual.text())) return running;
    Listeners listeners;
    const int code = listen_at(addresses, actual.port, listeners);
    if (code == 0) {
      auto server = std::make_shared<TcpServer>(std::move(listeners), actual.text());
      const std::lock_guard lock(fork_mutex());
      servers()[{fork_depth(), actual.text()}] = server;
      return server;
    }
    listeners.clear();
    if (code == EADDRINUSE) options.while_busy();
    if (code != EADDRINUSE || !backoff.pause(deadline)) throw failure(url, code);
  }
}

}  // namespace huddle::client
