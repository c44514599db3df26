#include "daemon/runtime/acceptor.h"

#include <fcntl.h>
#include <sys/epoll.h>
#include <sys/socket.h>

namespace huddle::daemon {

Acceptor::Acceptor(EventLoop& loop, Descriptor listener, Handler accept, Handler refuse)
    : listener_(std::move(listener)),
      spare_(fcntl(listener_.get(), F_DUPFD_CLOEXEC, 0)),
      accept_(std::move(accept)),
      refuse_(std::move(refuse)),
      watch_(loop, listener_.get(), EPOLLIN, [this](std::uint32_t) { on_ready(); }),
      resume_(loop, [this] { watch_.set_events(EPOLLIN); }) {}

Descriptor Acceptor::take() const {
  return Descriptor(accept4(listener_.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
}

void Acceptor::on_ready() {
  if (Descriptor connection = take()) {
    accept_(std::move(connection));
    return;
  }
  if (errno != EMFILE && errno != ENFILE) return;

  spare_.reset();
  if (Descriptor connection = take()) {
    refuse_(std::move(connection));
  } else {
    // Another thread took the spare descriptor. The listener stays ready, so pause rather than
    // spin.
    watch_.set_events(0);
    resume_.set_after(std::chrono::milliseconds(100));
  }
  spare_.reset(fcntl(listener_.get(), F_DUPFD_CLOEXEC, 0));
}

}  // namespace huddle::daemon
