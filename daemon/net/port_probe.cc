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
    const SocketAddress address = endpoint_.socket_address();
    socket_.reset(open_tcp_socket(address));
    if (const int code = start_connect(socket_.get(), address)) return on_outcome(code);
    watch_.emplace(loop_, socket_.get(), EPOLLOUT,
                   [this](std::uint32_t) { on_outcome(finish_connect(socket_.get())); });
  } catch (const StatusError&) {
    // The loop cannot watch another socket, so the probe gives up without an answer.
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
