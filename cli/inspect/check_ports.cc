#include <poll.h>

#include <cstring>

#include "base/host_port.h"
#include "base/socket_address.h"
#include "base/unix_channel.h"
#include "cli/inspect/doctor_report.h"

namespace huddle::cli {
namespace {

constexpr std::chrono::seconds kConnectTimeout{3};

/// Returns why no connection could be made, or an empty string if one was.
std::string try_connect(const std::string& host, int port) {
  const Resolution found = resolve(host, static_cast<std::uint16_t>(port));
  if (found.addresses.empty()) return found.failure;
  int code = 0;
  for (const SocketAddress& address : found.addresses) {
    const Descriptor socket(open_tcp_socket(address));
    code = start_connect(socket.get(), address);
    if (code == 0) {
      const bool has_ended = await(socket.get(), POLLOUT, Clock::now() + kConnectTimeout);
      code = has_ended ? finish_connect(socket.get()) : ETIMEDOUT;
    }
    if (code == 0) return {};
  }
  return std::strerror(code);
}

}  // namespace

void check_ports(DoctorReport& checks, const std::string& peer) {
  const auto given = HostPort::parse(peer);
  if (!given || given->host.empty() || given->port < 1 || given->port > 65'534) {
    throw UsageError(fmt::format("--peer is {}, but must be ADDR:PORT", quote(peer)));
  }
  const std::string& host = given->host;
  const int port = given->port;
  for (const int each : {port, port + 1}) {
    if (const std::string error = try_connect(host, each); !error.empty()) {
      return checks.fail(
          "peers", fmt::format("port {} of {} takes no connection: {}", each, host, error),
          fmt::format("Start its daemon with listen = \":{}\", and open ports {} and "
                      "{} in the firewall",
                      port, port, port + 1));
    }
  }
  checks.pass("peers", fmt::format("ports {} and {} of {} take connections", port, port + 1, host));
}

}  // namespace huddle::cli
