#include "tests/simulation/network.h"

#include "base/codec.h"
#include "daemon/cluster/messages.h"
#include "tests/simulation/virtual_time.h"

namespace huddle::simulation {
namespace {

using namespace std::chrono_literals;
using daemon::MemoryStream;

constexpr auto kTimeToConnect = 2s;

int port_at(const daemon::Endpoint& endpoint) { return endpoint.port / 2 - 1; }

Duration some_delay() {
  constexpr std::array<std::size_t, 4> kMicroseconds{1, 100, 3000, 60'000};
  return std::chrono::microseconds(pick(kMicroseconds[pick(kMicroseconds.size())]));
}

}  // namespace

void Network::set_cut(int a, int b, bool cut) {
  if (cut) {
    cuts_.insert(std::minmax(a, b));
  } else {
    cuts_.erase(std::minmax(a, b));
  }
}

class Port::Channel final : public daemon::ControlChannel {
 public:
  Channel(Port& port, std::shared_ptr<ControlConnection> connection)
      : port_(port), connection_(std::move(connection)) {}
  ~Channel() override {
    std::erase(port_.outgoing_, connection_);
    connection_->is_closed = true;
    if (!connection_->reached) connection_->messages.clear();
  }

  void send(std::string_view message) override {
    if (connection_->is_reset) return;
    connection_->messages.emplace_back(Clock::now() + some_delay(), message);
    if (std::holds_alternative<daemon::ForGroup>(decode<daemon::Envelope>(message).message)) {
      port_.last_group_message_ = message;
    }
  }
  bool reached() const override { return connection_->reached; }
  void probe(std::function<void()> on_refusal) override {
    connection_->on_refusal = std::move(on_refusal);
  }

 private:
  Port& port_;
  const std::shared_ptr<ControlConnection> connection_;
};

Port::Port(Network& network, int number, const Token& self)
    : network_(network), number_(number), self_(self) {}

Port::~Port() {
  network_.ports_.erase(number_);
  for (const auto& connection : arrivals_) connection->is_reset = true;
  // Messages that the node had queued but not yet written are lost.
  for (const auto& [number, port] : network_.ports_) {
    for (const auto& connection : port->incoming_) {
      if (connection->from == number_)
        connection->messages.resize(pick(connection->messages.size() + 1));
    }
  }
}

std::uint16_t Port::listen(const daemon::ListenAddresses& /*where*/, Owner& owner) {
  owner_ = &owner;
  network_.ports_[number_] = this;
  return static_cast<std::uint16_t>(2 * number_ + 2);
}

std::unique_ptr<daemon::ControlChannel> Port::connect(const daemon::Endpoint& endpoint,
                                                      std::function<void()> on_hang_up) {
  outgoing_.push_back(std::make_shared<ControlConnection>(ControlConnection{
      .from = number_, .to = port_at(endpoint), .on_hang_up = std::move(on_hang_up)}));
  return std::make_unique<Channel>(*this, outgoing_.back());
}

Port::LinkEnd& Port::end_for(const Token& node) {
  return ends_.try_emplace(node, *owner_).first->second;
}

bool Port::has_link(const Token& node) const {
  const auto found = ends_.find(node);
  return found != ends_.end() && found->second.is_open;
}

void Port::send(const Token& node, daemon::OutgoingFrame frame) {
  end_for(node).link.queue_frame(std::move(frame));
}

void Port::withdraw(const Token& node, const daemon::SendWaiter& waiter) {
  if (const auto found = ends_.find(node); found != ends_.end())
    found->second.link.withdraw(waiter);
}

std::vector<Token> Port::linked_nodes() const {
  std::vector<Token> nodes;
  nodes.reserve(ends_.size());
  for (const auto& [node, end] : ends_) nodes.push_back(node);
  return nodes;
}

void Port::end_link(const Token& node, const char* reason, bool orderly) {
  ends_.erase(node);
  owner_->link_ended(node, StatusError(HUDDLE_ERROR_DAEMON_LOST, reason), orderly);
}

void Port::reset_a_link() {
  if (ends_.empty()) return;
  const LinkEnd& end = std::next(ends_.begin(), static_cast<long>(pick(ends_.size())))->second;
  if (end.connection) end.connection->is_reset = true;
}

void Port::reset_a_control_connection() {
  if (outgoing_.empty()) return;
  ControlConnection& connection = *outgoing_[pick(outgoing_.size())];
  if (!connection.reached) return;
  connection.is_reset = true;
  connection.messages.clear();
}

void Port::inject(std::string_view bytes) {
  for (auto& [node, end] : ends_) {
    if (end.is_open) end.connection->written_by[end.side].bytes += bytes;
  }
}

void Port::dial(const Token& node, LinkEnd& end) {
  const auto dial_info = owner_->dial_info_for(node);
  if (!dial_info) return end_link(node, "it is unknown", false);
  if (node < self_) {
    if (!std::exchange(end.has_asked, true)) owner_->ask_to_dial(node);
    return;
  }
  const int port = port_at(dial_info->endpoint);
  if (!reaches(port)) return;
  const auto other = network_.ports_.find(port);
  if (other == network_.ports_.end()) return end_link(node, "Connection refused", false);
  end.connection = std::make_shared<DataConnection>(
      DataConnection{{number_, port}, self_, dial_info->credential});
  other->second->arrivals_.push_back(end.connection);
}

void Port::accept(const std::shared_ptr<DataConnection>& connection) {
  const Token& node = connection->dialler;
  if (!owner_->authenticate(node, connection->credential)) {
    connection->is_reset = true;
    return;
  }
  if (has_link(node)) end_link(node, "it was replaced", false);
  LinkEnd& end = end_for(node);
  end.connection = connection;
  end.side = 1;
  connection->accepted = true;
}

bool Port::write() {
  bool busy = false;
  for (const Token& node : linked_nodes()) {
    LinkEnd& end = ends_.at(node);
    if (!end.is_open && Clock::now() > end.since + kTimeToConnect) {
      end_link(node, "it has not connected", false);
    } else if (!end.connection) {
      dial(node, end);
    } else if (end.is_open && end.link.has_output()) {
      MemoryStream::Pipe& out = end.connection->written_by[end.side];
      const std::size_t before = out.bytes.size();
      MemoryStream stream(random(), out, out);
      end.link.write_frames(stream);
      busy |= out.bytes.size() != before || out.read == out.bytes.size();
    }
  }
  return busy;
}

bool Port::read_link(const Token& node) {
  const auto found = ends_.find(node);
  if (found == ends_.end() || !found->second.connection) return false;
  LinkEnd& end = found->second;
  const std::shared_ptr<DataConnection> connection = end.connection;
  if (!reaches(connection->ports[1 - end.side])) return false;
  if (connection->is_reset) {
    end_link(node, "Connection reset by peer", false);
    return true;
  }
  if (!connection->accepted) return false;
  if (!std::exchange(end.is_open, true)) owner_->link_opened(node);

  MemoryStream::Pipe& in = connection->written_by[1 - end.side];
  if (in.read == in.bytes.size()) {
    if (connection->closed_by[1 - end.side])
      end_link(node, "the other end closed it", pick(2) == 0);
    return false;
  }
  try {
    MemoryStream stream(random(), in, in);
    end.link.read_frames(stream);
    owner_->link_received(node);
  } catch (const StatusError& error) {
    end_link(node, error.what(), false);
  }
  return true;
}

bool Port::read_control() {
  for (const auto& connection : std::vector(outgoing_)) {
    if (!reaches(connection->to)) continue;
    const auto other = network_.ports_.find(connection->to);
    const bool is_up =
        other != network_.ports_.end() && !other->second->refuses_control_connections_;
    if (!is_up && connection->reached) {
      connection->is_reset = true;
      connection->messages.clear();
    }
    if (is_up && !std::exchange(connection->reached, true)) {
      other->second->incoming_.push_back(connection);
    } else if ((!is_up || connection->is_reset) && connection->reached && connection->on_hang_up) {
      std::exchange(connection->on_hang_up, nullptr)();
    }
    const auto on_refusal = std::exchange(connection->on_refusal, nullptr);
    if (on_refusal && !is_up) on_refusal();
  }
  bool busy = false;
  for (const auto& connection : std::vector(incoming_)) {
    while (reaches(connection->from) && !connection->messages.empty() &&
           connection->messages.front().first <= Clock::now()) {
      const std::string message = std::move(connection->messages.front().second);
      connection->messages.pop_front();
      connection->sender = owner_->on_message(message).value_or(Token());
      busy = true;
    }
    if (reaches(connection->from) && connection->messages.empty() && connection->is_closed) {
      std::erase(incoming_, connection);
      if (!connection->is_reset) owner_->on_close_by(connection->sender);
    }
  }
  return busy;
}

bool Port::read() {
  bool busy = read_control();
  for (const auto& connection : std::exchange(arrivals_, {})) accept(connection);
  for (const Token& node : linked_nodes()) busy |= read_link(node);
  return busy;
}

}  // namespace huddle::simulation
