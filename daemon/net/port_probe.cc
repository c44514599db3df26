#include "daemon/net/port_probe.h"

#include <sys/epoll.h>

namespace huddle::daemon {

PortProbe::PortProbe(EventLoop& loop, Endpoint endpoint, std::function<void()> on_refusal)
    : loop_(loop),
      endpoint_(std::move(endpoint)),
      on_refusal_(std::move(on_refusal)),
      next_attempt_(loop, [this] { connect(); }) {
  next_attempt_.set_after({});
}

void PortProbe::connect() {
  try {
    const SocketAddress address(endpoint_);
    socket_.reset(
        ::socket(address.storage.ss_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
    if (::connect(socket_.get(), address.get(), address.size) != 0 && errno != EINPROGRESS) {
      return on_outcome(errno);
    }
    watch_.emplace(loop_, socket_.get(), EPOLLOUT, [this](std::uint32_t) {
      int code = 0;
      socklen_t size = sizeof code;
      getsockopt(socket_.get(), SOL_SOCKET, SO_ERROR, &code, &size);
      on_outcome(code);
    });
  } catch (const StatusError&) {
    // The loop has no room to watch it, so the answer stays unknown.
    socket_.reset();
  }
}

void PortProbe::on_outcome(int code) {
  watch_.reset();
  socket_.reset();
  if (code == ECONNREFUSED) return on_refusal_();
  if (--attempts_left_ > 0) next_attempt_.set_after(std::chrono::milliseconds(50));
}

}  // namespace huddle::daemon
