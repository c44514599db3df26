#include "daemon/clients/clients.h"

#include "base/codec.h"
#include "daemon/runtime/fd_budget.h"
#include "daemon/runtime/log.h"

namespace huddle::daemon {
namespace {

constexpr ssize_t kMaxHelloBytes = 256;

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
      on_change_(std::move(on_change)) {
  accept_from(listener ? std::move(listener) : listen_at(path_));
  if (!groups.services().is_private) return;
  if (Descriptor alias = alias_.emplace().listen(path_)) accept_from(std::move(alias));
}

void Clients::accept_from(Descriptor listener) {
  acceptors_.emplace_back(
      loop_, std::move(listener), [this](Descriptor socket) { accept(std::move(socket)); },
      [this](Descriptor socket) {
        Account& account = accounts_.of(credentials_of(socket).uid);
        reject(std::move(socket), system_error("the daemon cannot take a client", EMFILE), account);
      });
}

void Clients::stop_listening() {
  // The listener is still open here, so this cannot remove the socket of the next daemon.
  if (!acceptors_.empty() && owns_path_ && !UnixAddress::is_abstract(path_)) unlink(path_.c_str());
  alias_.reset();
  acceptors_.clear();
}

void Clients::accept(Descriptor socket) {
  const ucred credentials = credentials_of(socket);
  Account& account = accounts_.of(credentials.uid);
  Charge charge;
  try {
    // An abstract socket has no permissions that would keep other users out.
    if (groups_.services().is_private && credentials.uid != geteuid()) {
      throw StatusError(HUDDLE_ERROR_ARGUMENT, "it is the private daemon of another user");
    }
    charge = account.charge(Resource::kConnections, 1);
    require_descriptors(cluster_.descriptor_reserve(), "to take a client");
  } catch (const StatusError& error) {
    return reject(std::move(socket), error, account);
  }
  const auto place = clients_.emplace(clients_.end());
  try {
    place->emplace(loop_, cluster_, groups_, inspector_, account, credentials.pid,
                   std::move(charge), std::move(socket), [this, place] {
                     if ((*place)->is_a_rank()) last_used_ = Clock::now();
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
