#include "daemon/control/switchboard.h"

#include <sys/epoll.h>

#include <cstring>
#include <optional>
#include <zmq.hpp>

namespace huddle::daemon {
namespace {

constexpr std::int64_t kMaxMessageBytes = 1 << 20;
constexpr int kLingerMs = 500;

template <class Action>
auto translating_errors(const Action& action) {
  try {
    return action();
  } catch (const zmq::error_t& error) {
    throw shm::system_error("cannot open a control connection", error.num());
  }
}

/// Hands the frames of a socket to a handler, from the event loop.
class Reader {
 public:
  Reader(EventLoop& loop, zmq::socket_t& socket, std::function<void(const zmq::message_t&)> handler)
      : socket_(socket),
        handler_(std::move(handler)),
        watch_(loop, socket.get(zmq::sockopt::fd), EPOLLIN, [this](std::uint32_t) { drain(); }),
        resume_(loop, [this] { drain(); }) {
    resume_.set_after({});
  }

 private:
  // The descriptor signals only the change from empty, so reading may stop only at an empty socket.
  void drain() {
    zmq::message_t frame;
    try {
      for (int i = 0; i < 256; ++i) {
        if (!socket_.recv(frame, zmq::recv_flags::dontwait)) return;
        handler_(frame);
      }
    } catch (const zmq::error_t& error) {
      if (error.num() != EINTR) throw;
    }
    resume_.set_after({});
  }

  zmq::socket_t& socket_;
  std::function<void(const zmq::message_t&)> handler_;
  Watch watch_;
  Timer resume_;
};

class Dealer final : public Switchboard::Line {
 public:
  Dealer(EventLoop& loop, zmq::context_t& context, const Endpoint& endpoint,
         std::function<void()> on_hang_up)
      : on_hang_up_(std::move(on_hang_up)),
        socket_(context, zmq::socket_type::dealer),
        monitor_(context, zmq::socket_type::pair) {
    socket_.set(zmq::sockopt::linger, 0);
    // Nothing may be dropped, and a peer that reads nothing is given up within seconds.
    socket_.set(zmq::sockopt::sndhwm, 0);
    socket_.set(zmq::sockopt::maxmsgsize, kMaxMessageBytes);
    socket_.set(zmq::sockopt::ipv6, endpoint.is_ipv6());
    socket_.set(zmq::sockopt::tcp_keepalive, 1);
    socket_.set(zmq::sockopt::tcp_keepalive_idle, 60);
    socket_.set(zmq::sockopt::tcp_keepalive_intvl, 10);

    const std::string events = "inproc://" + shm::Token::random().hex();
    if (zmq_socket_monitor(socket_.handle(), events.c_str(),
                           ZMQ_EVENT_HANDSHAKE_SUCCEEDED | ZMQ_EVENT_DISCONNECTED) != 0) {
      throw zmq::error_t();
    }
    monitor_.set(zmq::sockopt::linger, 0);
    monitor_.connect(events);
    reader_.emplace(loop, monitor_, [this](const zmq::message_t& frame) { on_event(frame); });
    socket_.connect("tcp://" + endpoint.text());
  }

  ~Dealer() override {
    // ZeroMQ's thread would block for good on an event that has no reader.
    zmq_socket_monitor(socket_.handle(), nullptr, 0);
    const int linger = hung_up_ || !reached_ ? 0 : kLingerMs;
    zmq_setsockopt(socket_.handle(), ZMQ_LINGER, &linger, sizeof linger);
  }

  void send(std::string_view message) override {
    while (zmq_send(socket_.handle(), message.data(), message.size(), ZMQ_DONTWAIT) < 0 &&
           errno == EINTR) {
    }
  }

  bool reached() const override { return reached_; }

 private:
  void on_event(const zmq::message_t& frame) {
    // An event is two frames: its number and value, then the address.
    if (!frame.more()) return;
    std::uint16_t event = 0;
    std::memcpy(&event, frame.data(), sizeof event);
    if (event == ZMQ_EVENT_HANDSHAKE_SUCCEEDED) {
      reached_ = true;
    } else if (!std::exchange(hung_up_, true)) {
      on_hang_up_();
    }
  }

  std::function<void()> on_hang_up_;
  zmq::socket_t socket_;
  zmq::socket_t monitor_;
  std::optional<Reader> reader_;
  bool reached_ = false;
  bool hung_up_ = false;
};

}  // namespace

struct Switchboard::Sockets {
  static constexpr int kMaxSockets = 65'535;

  zmq::context_t context{/*io_threads_=*/1, kMaxSockets};
  zmq::socket_t router{context, zmq::socket_type::router};
  std::optional<Reader> reader;
};

Switchboard::Switchboard(EventLoop& loop, shm::Descriptor listener, const Endpoint& endpoint,
                         std::function<void(std::string_view)> on_message)
    : loop_(loop) {
  translating_errors([&] {
    sockets_ = std::make_unique<Sockets>();
    zmq::socket_t& router = sockets_->router;
    router.set(zmq::sockopt::linger, 0);
    router.set(zmq::sockopt::maxmsgsize, kMaxMessageBytes);
    router.set(zmq::sockopt::handshake_ivl, 10'000);
    router.set(zmq::sockopt::ipv6, endpoint.is_ipv6());
    router.set(zmq::sockopt::tcp_keepalive, 1);
    router.set(zmq::sockopt::use_fd, listener.get());
    router.bind("tcp://" + endpoint.text());
    listener.release();
    // The ROUTER puts the sender's name before each message, and envelopes have no use for it.
    sockets_->reader.emplace(loop, router, [on_message](const zmq::message_t& frame) {
      if (!frame.more()) on_message(frame.to_string_view());
    });
  });
}

Switchboard::~Switchboard() = default;

std::unique_ptr<Switchboard::Line> Switchboard::connect(const Endpoint& endpoint,
                                                        std::function<void()> on_hang_up) {
  return translating_errors([&] {
    return std::make_unique<Dealer>(loop_, sockets_->context, endpoint, std::move(on_hang_up));
  });
}

}  // namespace huddle::daemon
