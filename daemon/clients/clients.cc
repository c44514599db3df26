#include "daemon/clients/clients.h"

#include <sys/stat.h>

#include "base/codec.h"
#include "daemon/runtime/fd_budget.h"
#include "daemon/runtime/log.h"

namespace huddle::daemon {
namespace {

constexpr ssize_t kMaxHelloBytes = 256;

Descriptor unix_socket() {
  return {::socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0), "cannot open a socket"};
}

Descriptor listen_at(const std::string& path) {
  const sockaddr_un unix_address = huddle::unix_address(path);
  const auto* address = reinterpret_cast<const sockaddr*>(&unix_address);

  if (struct stat old{}; lstat(path.c_str(), &old) == 0) {
    if (!S_ISSOCK(old.st_mode)) {
      throw StatusError(HUDDLE_ERROR_ARGUMENT, path + " exists, and is not a socket");
    }
    if (::connect(unix_socket().get(), address, sizeof unix_address) == 0 || errno == EAGAIN) {
      throw StatusError(HUDDLE_ERROR_ARGUMENT, "another daemon listens at " + path);
    }
    unlink(path.c_str());
  } else if (path == shm::kServiceSocket) {
    mkdir(path.substr(0, path.rfind('/')).c_str(), 0755);
  }

  Descriptor socket = unix_socket();
  // Anyone who can reach the directory may connect. Their credentials tell users apart.
  if (::bind(socket.get(), address, sizeof unix_address) != 0 || chmod(path.c_str(), 0666) != 0 ||
      ::listen(socket.get(), SOMAXCONN) != 0) {
    const int code = errno;
    throw system_error("cannot listen at " + path + " (--socket)", code);
  }
  return socket;
}

std::string path_of(const Descriptor& listener) {
  sockaddr_un address{};
  socklen_t size = sizeof address - 1;
  getsockname(listener.get(), reinterpret_cast<sockaddr*>(&address), &size);
  return address.sun_path;
}

/// The pid and the uid come from the kernel, because a client's own claim cannot be trusted.
ucred credentials_of(const Descriptor& socket) {
  ucred credentials{.uid = static_cast<uid_t>(-1)};
  socklen_t size = sizeof credentials;
  getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &credentials, &size);
  return credentials;
}

void reject(Descriptor socket, const StatusError& reason, Account& account) {
  log::warn(reason.message);
  UnixChannel channel(std::move(socket));
  channel.send(encode(shm::Reply(reason)), {}, Time());
  ::shutdown(channel.fd(), SHUT_RDWR);
  // Only a socket with descriptors in it can be slow to close. One that may have any is closed on
  // another thread.
  std::array<char, kMaxHelloBytes> unread{};
  iovec space{unread.data(), unread.size()};
  msghdr header{.msg_iov = &space, .msg_iovlen = 1};
  const ssize_t bytes = ::recvmsg(channel.fd(), &header, MSG_PEEK | MSG_DONTWAIT);
  if (bytes == kMaxHelloBytes || (header.msg_flags & MSG_CTRUNC) != 0)
    account.discard(channel.release());
}

}  // namespace

Clients::Clients(EventLoop& loop, Cluster& cluster, Groups& groups, Inspector& inspector,
                 Accounts& accounts, Descriptor listener, std::string path,
                 std::function<void()> on_change)
    : loop_(loop),
      cluster_(cluster),
      groups_(groups),
      inspector_(inspector),
      accounts_(accounts),
      owns_path_(!listener),
      path_(listener ? path_of(listener) : std::move(path)),
      on_change_(std::move(on_change)),
      acceptor_(
          std::in_place, loop, listener ? std::move(listener) : listen_at(path_),
          [this](Descriptor socket) { accept(std::move(socket)); },
          [this](Descriptor socket) {
            Account& account = accounts_.of(credentials_of(socket).uid);
            reject(std::move(socket), system_error("the daemon cannot take a client", EMFILE),
                   account);
          }) {}

void Clients::stop_listening() {
  // The listener is still open here, so this cannot remove the socket of the next daemon.
  if (acceptor_ && owns_path_) unlink(path_.c_str());
  acceptor_.reset();
}

void Clients::accept(Descriptor socket) {
  const ucred credentials = credentials_of(socket);
  Account& account = accounts_.of(credentials.uid);
  Charge charge;
  try {
    charge = account.charge(Resource::kConnections, 1);
    require_descriptors(cluster_.descriptor_reserve(), "to take a client");
  } catch (const StatusError& error) {
    return reject(std::move(socket), error, account);
  }
  const auto place = clients_.emplace(clients_.end());
  try {
    place->emplace(loop_, cluster_, groups_, inspector_, account, credentials.pid,
                   std::move(charge), std::move(socket), [this, place] {
                     if (!(*place)->is_status_query()) last_used_ = Clock::now();
                     clients_.erase(place);
                     on_change_();
                   });
  } catch (const StatusError& error) {
    log::warn(error.message);
    clients_.erase(place);
  }
  on_change_();
}

}  // namespace huddle::daemon
