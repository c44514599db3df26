#include "daemon/net/tcp/tcp.h"

#include <linux/tcp.h>
#include <netinet/in.h>

#include <system_error>

#include "daemon/net/link/connection.h"
#include "daemon/runtime/timeouts.h"

namespace huddle::daemon {
namespace {

void set_option(const Descriptor& socket, int level, int option, int value) {
  setsockopt(socket.get(), level, option, &value, sizeof value);
}

Descriptor open_socket(const SocketAddress& address) {
  return {open_tcp_socket(address), "cannot open a socket"};
}

msghdr message_of(std::span<const iovec> parts) {
  return {.msg_iov = const_cast<iovec*>(parts.data()), .msg_iovlen = parts.size()};
}

std::size_t bytes_moved(ssize_t result) {
  if (result >= 0) return static_cast<std::size_t>(result);
  if (errno == EAGAIN || errno == EINTR) return 0;
  if (errno == EPIPE) throw StatusError(HUDDLE_ERROR_DAEMON_LOST, kClosedByPeer);
  throw StatusError(HUDDLE_ERROR_DAEMON_LOST, std::generic_category().message(errno));
}

}  // namespace

Descriptor listen_on(Endpoint& endpoint, bool may_be_tentative) {
  const SocketAddress address = endpoint.socket_address();
  Descriptor socket = open_socket(address);
  set_option(socket, SOL_SOCKET, SO_REUSEADDR, 1);
  if (may_be_tentative) set_option(socket, IPPROTO_IP, IP_FREEBIND, 1);
  if (endpoint.is_ipv6()) set_option(socket, IPPROTO_IPV6, IPV6_V6ONLY, 0);
  if (::bind(socket.get(), address.get(), address.size()) != 0 ||
      ::listen(socket.get(), SOMAXCONN) != 0) {
    const int code = errno;
    throw system_error("cannot listen on " + endpoint.text(), code);
  }
  endpoint.port = SocketAddress::local_end(socket.get()).port();
  return socket;
}

std::vector<PeerPorts> listen_for_peers(const ListenAddresses& where) {
  const Time deadline = Clock::now() + where.patience;
  Backoff backoff;
  for (int attempts_left = where.port == 0 ? 100 : 0;; --attempts_left) {
    try {
      std::vector<PeerPorts> all;
      std::uint16_t port = where.port;
      for (const std::string& address : where.addresses) {
        PeerPorts& ports = all.emplace_back(PeerPorts{{address, port}});
        ports.control = listen_on(ports.control_endpoint, where.may_be_tentative);
        port = ports.control_endpoint.port;
        Endpoint data = ports.control_endpoint.next_port();
        if (data.port == 0) {
          throw StatusError(HUDDLE_ERROR_ARGUMENT, "port 65535 leaves no port for data");
        }
        ports.data = listen_on(data, where.may_be_tentative);
      }
      return all;
    } catch (const StatusError&) {
      if (attempts_left <= 0 && !backoff.pause(deadline)) throw;
    }
  }
}

Descriptor dial(const Path& path, std::uint16_t port) {
  const SocketAddress address = Endpoint{path.remote, port}.socket_address();
  Descriptor socket = open_socket(address);
  if (!path.local.empty()) {
    const SocketAddress local = Endpoint{path.local}.socket_address();
    // Otherwise each connection would take a port that no other could share.
    set_option(socket, IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, 1);
    if (::bind(socket.get(), local.get(), local.size()) != 0) {
      const int code = errno;
      throw system_error("cannot send from " + path.local, code);
    }
  }
  if (const int code = start_connect(socket.get(), address)) {
    throw StatusError(HUDDLE_ERROR_DAEMON_LOST, std::generic_category().message(code));
  }
  return socket;
}

TcpStream::TcpStream(Descriptor socket) : socket_(std::move(socket)) {
  set_option(socket_, IPPROTO_TCP, TCP_NODELAY, 1);
  // Keep frames queued in the link, where groups take turns, rather than in the kernel, where they
  // cannot. Allowing more unsent bytes gains no speed, and neither does MSG_MORE.
  set_option(socket_, IPPROTO_TCP, TCP_NOTSENT_LOWAT, 64 << 10);
  // Within one machine there is no congestion, and BBR's pacing would halve the speed. Choosing
  // Reno needs no privileges.
  if (stays_on_machine()) setsockopt(fd(), IPPROTO_TCP, TCP_CONGESTION, "reno", 4);
  set_stall_limit(Timeouts::kStalledConnection);
  // Heartbeats detect a dead peer only while it shares a group with this node. Keepalives do so the
  // rest of the time.
  set_option(socket_, SOL_SOCKET, SO_KEEPALIVE, 1);
  set_option(socket_, IPPROTO_TCP, TCP_KEEPIDLE, 60);
  set_option(socket_, IPPROTO_TCP, TCP_KEEPINTVL, 10);
}

std::chrono::microseconds TcpStream::round_trip() const {
  tcp_info info{};
  socklen_t size = sizeof info;
  getsockopt(fd(), IPPROTO_TCP, TCP_INFO, &info, &size);
  return std::chrono::microseconds(info.tcpi_min_rtt);
}

Path TcpStream::path() const {
  return {Endpoint::of(SocketAddress::local_end(fd()).get()).address,
          Endpoint::of(SocketAddress::remote_end(fd()).get()).address};
}

// The kernel gives both ends the same address if it connects two processes of one machine.
bool TcpStream::stays_on_machine() const {
  return SocketAddress::local_end(fd()).with_port(0) ==
         SocketAddress::remote_end(fd()).with_port(0);
}

void TcpStream::set_stall_limit(std::chrono::milliseconds limit) {
  set_option(socket_, IPPROTO_TCP, TCP_USER_TIMEOUT, static_cast<int>(limit.count()));
}

void TcpStream::finish_writing() { ::shutdown(fd(), SHUT_WR); }

std::size_t TcpStream::write(std::span<const iovec> parts) {
  const msghdr message = message_of(parts);
  return bytes_moved(::sendmsg(fd(), &message, MSG_NOSIGNAL));
}

std::optional<std::size_t> TcpStream::read(std::span<const iovec> parts) {
  msghdr message = message_of(parts);
  const ssize_t result = ::recvmsg(fd(), &message, 0);
  if (result == 0) return std::nullopt;
  return bytes_moved(result);
}

}  // namespace huddle::daemon
