#include "daemon/cluster/zmq/guard.h"

#include <fcntl.h>
#include <linux/tcp.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <cstring>
#include <vector>

#include "daemon/runtime/fd_budget.h"

namespace huddle::daemon {
namespace {

using namespace std::chrono_literals;

/// A peer sends a heartbeat as soon as it has connected.
constexpr auto kFirstMessageTimeout = 10s;
constexpr std::uint64_t kMaxUnparsedBytes = 4 << 20;
/// An upper bound on the bytes that ZeroMQ and CURVE add to a message.
constexpr std::uint64_t kFraming = 64;

/// This is TCP_CLOSE_WAIT, whose header cannot be included together with the kernel's.
constexpr std::uint8_t kClosedByOtherEnd = 8;

/// The result is all zeros if the descriptor is not a TCP socket.
tcp_info info_of(int fd) {
  tcp_info info{};
  socklen_t size = sizeof info;
  getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &size);
  return info;
}

}  // namespace

ZmqGuard::ZmqGuard(EventLoop& loop, zmq::context_t& context, zmq::socket_t& socket, Events events)
    : loop_(loop),
      socket_(socket),
      monitor_(context, zmq::socket_type::pair),
      events_(std::move(events)),
      reader_(loop, monitor_, [this](const zmq::message_t& frame) { on_event(frame); }),
      inspect_timer_(loop, [this] { inspect_connections(); }) {
  const std::string address = "inproc://" + Token::random().hex();
  if (zmq_socket_monitor(socket_.handle(), address.c_str(),
                         ZMQ_EVENT_ACCEPTED | ZMQ_EVENT_CONNECT_RETRIED | ZMQ_EVENT_CONNECTED |
                             ZMQ_EVENT_HANDSHAKE_SUCCEEDED | ZMQ_EVENT_DISCONNECTED) != 0) {
    throw zmq::error_t();
  }
  monitor_.set(zmq::sockopt::linger, 0);
  // ZeroMQ's I/O thread would block on an event for which the queue had no room.
  monitor_.set(zmq::sockopt::rcvhwm, 0);
  monitor_.connect(address);
}

// The monitor must stop, or ZeroMQ's I/O thread would block for ever on an event with no reader.
ZmqGuard::~ZmqGuard() { zmq_socket_monitor(socket_.handle(), nullptr, 0); }

void ZmqGuard::on_event(const zmq::message_t& frame) {
  // An event is two frames: its number and value, then the address.
  if (!frame.more()) return;
  std::uint16_t event = 0;
  std::int32_t fd = 0;
  std::memcpy(&event, frame.data(), sizeof event);
  std::memcpy(&fd, frame.data<char>() + sizeof event, sizeof fd);

  if (event == ZMQ_EVENT_HANDSHAKE_SUCCEEDED) return events_.on_handshake();
  if (event == ZMQ_EVENT_CONNECT_RETRIED) return events_.on_failed_attempt();
  if (event == ZMQ_EVENT_DISCONNECTED) {
    const auto ended = connections_.extract(fd);
    const bool is_stranger = ended && !ended.mapped().is_peer;
    strangers_ -= is_stranger ? 1 : 0;
    if (ended && info_of(ended.mapped().copy.get()).tcpi_state == kClosedByOtherEnd) {
      events_.on_close_by(ended.mapped().sender);
    }
    return events_.on_end(!is_stranger);
  }
  connections_[fd] = {.since = loop_.running_time(), .is_peer = event == ZMQ_EVENT_CONNECTED};
  strangers_ += event == ZMQ_EVENT_ACCEPTED ? 1 : 0;
  const auto delay = strangers_ > max_strangers() ? 0ms : strangers_ != 0 ? 20ms : 250ms;
  inspect_timer_.set(std::min(inspect_timer_.when(), Clock::now() + delay));
}

void ZmqGuard::note_peer_message(zmq::message_t& frame, const Token& sender) {
  const int fd = zmq_msg_get(frame.handle(), ZMQ_SRCFD);
  if (!connections_.contains(fd)) reader_.drain();
  const auto found = connections_.find(fd);
  if (found == connections_.end()) return;
  found->second.message_bytes += frame.size() + kFraming;
  strangers_ -= std::exchange(found->second.is_peer, true) ? 0 : 1;
  if (sender == Token()) return;
  found->second.sender = sender;
  if (found->second.copy) return;
  if (Descriptor copy = duplicate(fd)) connections_.at(fd).copy = std::move(copy);
}

void ZmqGuard::inspect_connections() {
  const Time now = loop_.running_time();
  std::vector<int> unwanted;
  std::multimap<Time, int> strangers;
  for (const auto& [fd, connection] : connections_) {
    if (info_of(fd).tcpi_bytes_received > connection.message_bytes + kMaxUnparsedBytes) {
      unwanted.push_back(fd);
    } else if (!connection.is_peer) {
      strangers.emplace(connection.since, fd);
    }
  }
  std::size_t left = strangers.size();
  for (const auto& [since, fd] : strangers) {
    if (left-- > max_strangers() || now - since > kFirstMessageTimeout) unwanted.push_back(fd);
  }
  for (const int fd : unwanted) cut(fd);
  if (!connections_.empty()) inspect_timer_.set_after(strangers_ != 0 ? 20ms : 250ms);
}

// ZeroMQ owns the descriptor and may close it at any moment, after which the number may belong to
// another connection. But it reports the end before it closes. So the duplicate is good if no end
// has been reported once it has been made.
Descriptor ZmqGuard::duplicate(int fd) {
  const auto since = [&] {
    const auto found = connections_.find(fd);
    return found != connections_.end() ? found->second.since : kNever;
  };
  const Time before = since();
  Descriptor copy(fcntl(fd, F_DUPFD_CLOEXEC, 0));
  if (before == kNever || !reader_.drain() || since() != before) return {};
  return copy;
}

void ZmqGuard::cut(int fd) {
  const Descriptor copy = duplicate(fd);
  if (!copy) return;
  // Unlike a shutdown, this disconnect also drops the bytes that have arrived and are not read yet.
  const sockaddr nowhere{.sa_family = AF_UNSPEC};
  if (::connect(copy.get(), &nowhere, sizeof nowhere) != 0) ::shutdown(copy.get(), SHUT_RDWR);
}

}  // namespace huddle::daemon
