#include "daemon/cluster/zmq/control.h"

#include <cstring>
#include <vector>

#include "daemon/cluster/zmq/guard.h"
#include "daemon/net/port_probe.h"
#include "daemon/runtime/timeouts.h"

namespace huddle::daemon {
namespace {

constexpr std::int64_t kMaxMessageBytes = 1 << 20;
/// A DEALER receives nothing but the handshake.
constexpr std::int64_t kMaxHandshakeBytes = 1 << 10;
constexpr int kLingerMs = 500;
/// These take about a second.
constexpr std::size_t kMaxFirstAttempts = 7;

/// How long a channel with several addresses tries one, before it moves on to the next.
constexpr std::chrono::milliseconds kTimePerEndpoint{300};

int in_ms(Timeouts::Milliseconds time) { return static_cast<int>(time.count()); }

/// Heartbeats find a dead connection only while a group uses it. Keepalives do so at other times.
void keep_alive(zmq::socket_t& socket) {
  socket.set(zmq::sockopt::tcp_keepalive, 1);
  socket.set(zmq::sockopt::tcp_keepalive_idle, 60);
  socket.set(zmq::sockopt::tcp_keepalive_intvl, 10);
}

template <class Action>
auto translating_errors(const Action& action) {
  try {
    return action();
  } catch (const zmq::error_t& error) {
    throw system_error("cannot open a control connection", error.num());
  }
}

}  // namespace

/// The one CURVE key pair of the whole cluster. A peer proves that it belongs by holding the secret
/// half.
class Curve {
 public:
  explicit Curve(const ClusterKey& key) {
    if (zmq_has("curve") == 0) {
      throw StatusError(HUDDLE_ERROR_SYSTEM, "a cluster key needs a ZeroMQ that has CURVE");
    }
    zmq_z85_encode(secret_.data(), key.curve.data(), key.curve.size());
    if (zmq_curve_public(public_.data(), secret_.data()) != 0) throw zmq::error_t();
    zmq_z85_decode(public_bytes_.data(), public_.data());
  }

  void serve(zmq::socket_t& socket) const {
    socket.set(zmq::sockopt::curve_server, true);
    socket.set(zmq::sockopt::curve_secretkey, secret_.data());
    socket.set(zmq::sockopt::zap_domain, "huddle");
  }
  void call(zmq::socket_t& socket) const {
    socket.set(zmq::sockopt::curve_serverkey, public_.data());
    socket.set(zmq::sockopt::curve_publickey, public_.data());
    socket.set(zmq::sockopt::curve_secretkey, secret_.data());
  }
  bool is_ours(std::string_view key) const {
    return key.size() == public_bytes_.size() &&
           std::memcmp(key.data(), public_bytes_.data(), key.size()) == 0;
  }

 private:
  std::array<char, 41> secret_{};
  std::array<char, 41> public_{};
  ClusterKey::Bytes public_bytes_{};
};

/// Answers ZeroMQ's authentication requests (ZAP). Without it, CURVE admits a client with any key.
class Authenticator {
 public:
  Authenticator(EventLoop& loop, zmq::context_t& context, const Curve& curve)
      : curve_(curve),
        // A REP socket would lose its place if a client went away between request and reply.
        socket_(context, zmq::socket_type::router),
        reader_(loop, socket_, [this](const zmq::message_t& frame) { on_frame(frame); }) {
    socket_.set(zmq::sockopt::linger, 0);
    socket_.bind("inproc://zeromq.zap.01");
  }

 private:
  enum Part { kRoute, kGap, kVersion, kId, kDomain, kAddress, kName, kMechanism, kKey, kParts };

  void on_frame(const zmq::message_t& frame) {
    request_.push_back(frame.to_string());
    if (frame.more()) return;
    const std::vector<std::string> request = std::exchange(request_, {});
    if (request.size() <= kMechanism) return;
    const bool admitted =
        request.size() == kParts && request[kMechanism] == "CURVE" && curve_.is_ours(request[kKey]);
    const std::array<std::string_view, 8> reply{request[kRoute],          "", "1.0", request[kId],
                                                admitted ? "200" : "400", "", "",    ""};
    for (const std::string_view& part : reply) {
      const int flags = ZMQ_DONTWAIT | (&part != &reply.back() ? ZMQ_SNDMORE : 0);
      zmq_send(socket_.handle(), part.data(), part.size(), flags);
    }
  }

  const Curve& curve_;
  zmq::socket_t socket_;
  std::vector<std::string> request_;
  ZmqReader reader_;
};

/// The control channel to one peer.
class Dealer final : public ControlChannel {
 public:
  Dealer(EventLoop& loop, zmq::context_t& context, const std::vector<Endpoint>& endpoints,
         const std::optional<Curve>& curve, Events events)
      : loop_(loop),
        endpoints_(endpoints),
        events_(std::move(events)),
        socket_(context, zmq::socket_type::dealer),
        guard_(loop, context, socket_,
               {.on_handshake = [this] { on_handshake(); },
                .on_failed_attempt = [this] { on_failed_attempt(); },
                .on_end = [this](bool /*was_peer*/) { on_end(); }}),
        next_endpoint_(loop, [this] { move_on(); }) {
    socket_.set(zmq::sockopt::linger, 0);
    // The queue needs no limit, because a connection that takes nothing is dropped within seconds,
    // and nothing is queued without one.
    socket_.set(zmq::sockopt::sndhwm, 0);
    socket_.set(zmq::sockopt::maxmsgsize, kMaxHandshakeBytes);
    keep_alive(socket_);
    socket_.set(zmq::sockopt::connect_timeout, in_ms(Timeouts::kStalledConnection));
    socket_.set(zmq::sockopt::reconnect_ivl, in_ms(Timeouts::kMinRedialDelay));
    socket_.set(zmq::sockopt::reconnect_ivl_max, in_ms(Timeouts::kMaxRedialDelay));
    if (curve) curve->call(socket_);
    connect();
  }

  ~Dealer() override {
    const int linger = is_connected_ ? kLingerMs : 0;
    zmq_setsockopt(socket_.handle(), ZMQ_LINGER, &linger, sizeof linger);
  }

  void send(std::string_view message) override {
    while (is_connected_ &&
           zmq_send(socket_.handle(), message.data(), message.size(), ZMQ_DONTWAIT) < 0 &&
           errno == EINTR) {
    }
  }

  void set_endpoints(const std::vector<Endpoint>& endpoints) override {
    endpoints_ = endpoints;
    if (!is_connected_) on_end();
  }

  bool is_connected() const override { return is_connected_; }
  bool reached() const override { return reached_; }

  void probe(std::function<void()> on_refusal) override {
    probe_.emplace(loop_, endpoints_[last_reached_], std::move(on_refusal));
  }

 private:
  void connect() {
    const Endpoint& endpoint = endpoints_[current_];
    socket_.set(zmq::sockopt::ipv6, endpoint.is_ipv6());
    socket_.set(
        zmq::sockopt::tcp_maxrt,
        in_ms(endpoints_.size() > 1 ? 2 * Timeouts::kStalledPath : Timeouts::kStalledConnection));
    socket_.connect("tcp://" + endpoint.text());
    on_end();
  }

  void on_end() {
    is_connected_ = false;
    if (endpoints_.size() > 1) next_endpoint_.set_after(patience_);
  }

  void move_on() {
    // A long path or a busy peer may need more time for a handshake.
    patience_ = std::min(2 * patience_, Timeouts::kStalledConnection);
    zmq_disconnect(socket_.handle(), ("tcp://" + endpoints_[current_].text()).c_str());
    current_ = (current_ + 1) % endpoints_.size();
    translating_errors([this] { connect(); });
  }

  void on_handshake() {
    reached_ = is_connected_ = true;
    last_reached_ = current_;
    patience_ = kTimePerEndpoint;
    next_endpoint_.set(kNever);
    events_.on_connected();
  }

  // A daemon listens before anyone learns its address, so one that refuses from the start has gone.
  void on_failed_attempt() {
    if (!reached_ && ++failed_attempts_ == kMaxFirstAttempts * endpoints_.size())
      events_.on_unreachable();
  }

  EventLoop& loop_;
  std::vector<Endpoint> endpoints_;
  std::size_t current_ = 0;
  std::size_t last_reached_ = 0;
  const Events events_;
  zmq::socket_t socket_;
  ZmqGuard guard_;
  Timer next_endpoint_;
  Timeouts::Milliseconds patience_ = kTimePerEndpoint;
  bool reached_ = false;
  bool is_connected_ = false;
  std::size_t failed_attempts_ = 0;
  std::optional<PortProbe> probe_;
};

struct ZmqControl::Sockets {
  static constexpr int kMaxSockets = 65'535;

  zmq::context_t context{/*io_threads_=*/1, kMaxSockets};
  std::optional<Curve> curve;
  std::optional<Authenticator> authenticator;
  zmq::socket_t router{context, zmq::socket_type::router};
  std::optional<ZmqGuard> guard;
  std::optional<ZmqReader> reader;
};

ZmqControl::ZmqControl(EventLoop& loop, const std::optional<ClusterKey>& key,
                       Interconnect::Owner& owner)
    : loop_(loop) {
  const auto on_end = [&owner](bool was_peer) {
    if (was_peer) return;
    owner.stranger_dropped(StatusError(HUDDLE_ERROR_ARGUMENT,
                                       "a control connection carried no message for this node"));
  };
  translating_errors([&] {
    sockets_ = std::make_unique<Sockets>();
    zmq::socket_t& router = sockets_->router;
    router.set(zmq::sockopt::linger, 0);
    router.set(zmq::sockopt::maxmsgsize, kMaxMessageBytes);
    keep_alive(router);
    if (key) {
      sockets_->curve.emplace(*key).serve(router);
      sockets_->authenticator.emplace(loop, sockets_->context, *sockets_->curve);
    }
    const auto on_close_by = [&owner](const Token& node) { owner.on_close_by(node); };
    ZmqGuard& guard =
        sockets_->guard.emplace(loop, sockets_->context, router,
                                ZmqGuard::Events{.on_end = on_end, .on_close_by = on_close_by});
    // The ROUTER puts a frame with the sender's name before each message. It is skipped, because an
    // Envelope names its sender.
    sockets_->reader.emplace(loop, router, [&owner, &guard](zmq::message_t& frame) {
      if (frame.more()) return;
      if (const auto sender = owner.on_message(frame.to_string_view())) {
        guard.note_peer_message(frame, *sender);
      }
    });
  });
}

void ZmqControl::accept_from(Descriptor listener, const Endpoint& endpoint) {
  translating_errors([&] {
    zmq::socket_t& router = sockets_->router;
    router.set(zmq::sockopt::ipv6, endpoint.is_ipv6());
    router.set(zmq::sockopt::use_fd, listener.get());
    router.bind("tcp://" + endpoint.text());
    listener.release();
  });
  // Any use of a ZeroMQ socket may swallow the signal that it has something to read.
  sockets_->reader->drain_soon();
}

ZmqControl::~ZmqControl() = default;

std::unique_ptr<ControlChannel> ZmqControl::connect(const std::vector<Endpoint>& endpoints,
                                                    ControlChannel::Events events) {
  return translating_errors([&] {
    return std::make_unique<Dealer>(loop_, sockets_->context, endpoints, sockets_->curve,
                                    std::move(events));
  });
}

}  // namespace huddle::daemon
