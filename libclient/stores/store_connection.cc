#include "libclient/stores/store_connection.h"

#include <netinet/tcp.h>
#include <poll.h>

#include <system_error>

#include "base/unix_channel.h"
#include "libclient/stores/store.h"

namespace huddle::client {
namespace {

[[noreturn]] void throw_store_lost(int code) {
  throw StoreLost(std::generic_category().message(code), code == ETIMEDOUT || code == EHOSTUNREACH);
}

}  // namespace

StoreConnection::StoreConnection(const SocketAddress& address, Time deadline,
                                 Duration silence_limit)
    : socket_([&] { return open_tcp_socket(address); }),
      silence_limit_(silence_limit),
      deadline_(deadline) {
  if (socket_.error() == EAFNOSUPPORT) throw_store_lost(EAFNOSUPPORT);
  if (socket_.error() != 0) throw system_error("cannot open a socket", socket_.error());
  // The kernel may give this end the very port that a server is about to bind.
  socket_.set_option(SOL_SOCKET, SO_REUSEADDR, 1);
  socket_.set_option(IPPROTO_TCP, TCP_NODELAY, 1);
  // A long wait has no traffic, so only keepalives can show that the server's machine has gone.
  socket_.set_option(SOL_SOCKET, SO_KEEPALIVE, 1);
  socket_.set_option(IPPROTO_TCP, TCP_KEEPIDLE, 30);
  socket_.set_option(IPPROTO_TCP, TCP_KEEPINTVL, 5);
  socket_.set_option(IPPROTO_TCP, TCP_KEEPCNT, 6);

  if (const int code = start_connect(socket_.get(), address)) throw_store_lost(code);
  await(POLLOUT);
  if (const int code = finish_connect(socket_.get())) throw_store_lost(code);
  // If nothing listens and the kernel gives this end the dialled port, the socket connects to
  // itself.
  if (SocketAddress::local_end(socket_.get()) == SocketAddress::remote_end(socket_.get())) {
    throw_store_lost(ECONNREFUSED);
  }
}

void StoreConnection::write(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t sent = ::send(socket_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
    if (sent >= 0) {
      bytes.remove_prefix(static_cast<std::size_t>(sent));
    } else if (errno == EAGAIN) {
      note_progress();
      await(POLLOUT);
    } else if (errno != EINTR) {
      throw_store_lost(errno);
    }
  }
}

std::string StoreConnection::read(std::size_t size) {
  while (input_.size() < size) receive();
  std::string bytes = std::exchange(input_, input_.substr(size));
  bytes.resize(size);
  return bytes;
}

std::string StoreConnection::read_line() {
  while (input_.find("\r\n") == std::string::npos) {
    if (input_.size() > 4096) throw StatusError(HUDDLE_ERROR_STORE, "its answer makes no sense");
    receive();
  }
  std::string text = read(input_.find("\r\n") + 2);
  text.resize(text.size() - 2);
  return text;
}

bool StoreConnection::closed() const { return huddle::await(socket_.get(), POLLIN, Time()); }

void StoreConnection::await(short events) const {
  if (!huddle::await(socket_.get(), events, deadline_))
    throw StoreLost("it is silent", /*silence=*/true);
}

void StoreConnection::receive() {
  await(POLLIN);
  std::array<char, 16384> buffer;
  const ssize_t bytes = ::recv(socket_.get(), buffer.data(), buffer.size(), 0);
  if (bytes == 0) throw StoreLost("it closed the connection");
  if (bytes > 0) {
    input_.append(buffer.data(), static_cast<std::size_t>(bytes));
    deadline_ = Clock::now() + silence_limit_;
  } else if (errno != EAGAIN && errno != EINTR) {
    throw_store_lost(errno);
  }
}

}  // namespace huddle::client
