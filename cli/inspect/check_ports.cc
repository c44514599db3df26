#include <netdb.h>
#include <poll.h>
#include <sys/socket.h>

#include <charconv>
#include <cstring>
#include <memory>

#include "base/unix_channel.h"
#include "cli/inspect/checkup.h"

namespace huddle::cli {
namespace {

constexpr std::chrono::seconds kPatienceWithPort{3};

/// Why no connection could be made, or nothing.
std::string knock(const std::string& host, int port) {
  const addrinfo wanted{.ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int code = getaddrinfo(host.c_str(), concat(port).c_str(), &wanted, &found)) {
    return gai_strerror(code);
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owned(found, freeaddrinfo);
  int code = 0;
  for (const addrinfo* it = found; it != nullptr; it = it->ai_next) {
    const Descriptor socket(::socket(it->ai_family, SOCK_STREAM | SOCK_NONBLOCK, 0));
    code = ::connect(socket.get(), it->ai_addr, it->ai_addrlen) == 0 ? 0 : errno;
    if (code == EINPROGRESS) {
      socklen_t size = sizeof code;
      code = ETIMEDOUT;
      if (await(socket.get(), POLLOUT, Clock::now() + kPatienceWithPort)) {
        getsockopt(socket.get(), SOL_SOCKET, SO_ERROR, &code, &size);
      }
    }
    if (code == 0) return {};
  }
  return std::strerror(code);
}

}  // namespace

void check_ports(Checkup& checkup, const std::string& peer) {
  const std::size_t colon = peer.rfind(':');
  std::string host = peer.substr(0, colon);
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  int port = 0;
  const char* end = peer.data() + peer.size();
  if (colon == std::string::npos || host.empty() ||
      std::from_chars(peer.data() + colon + 1, end, port).ptr != end || port < 1 || port > 65'534) {
    throw UsageError(fmt::format("--peer is {}, but must be ADDR:PORT", quote(peer)));
  }
  for (const int each : {port, port + 1}) {
    if (const std::string fault = knock(host, each); !fault.empty()) {
      return checkup.fail(
          "peers", fmt::format("port {} of {} takes no connection: {}", each, host, fault),
          fmt::format("Start its daemon with listen = \":{}\", and open ports {} and "
                      "{} in the firewall",
                      port, port, port + 1));
    }
  }
  checkup.pass("peers",
               fmt::format("ports {} and {} of {} take connections", port, port + 1, host));
}

}  // namespace huddle::cli
