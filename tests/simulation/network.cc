#include "tests/simulation/network.h"

#include "base/codec.h"
#include "daemon/cluster/messages.h"
#include "tests/simulation/virtual_time.h"

namespace huddle::simulation {
namespace {

using namespace std::chrono_literals;
using daemon::MemoryStream;

int port_at(const daemon::Endpoint& endpoint) { return endpoint.port / 2 - 1; }

bool is_for_group_or_job(const daemon::ControlMessage& message) {
  return std::holds_alternative<daemon::ForGroup>(message) ||
         std::holds_alternative<daemon::ForJob>(message);
}

}  // namespace

Duration Network::some_delay() const {
  constexpr std::array<std::size_t, 4> kMicroseconds{1, 100, 3000, 60'000};
  if (latency) return *latency;
  return std::chrono::microseconds(pick(kMicroseconds[pick(kMicroseconds.size())]));
}

void Network::set_cut(int a, int b, bool cut) {
  if (cut) {
    cuts_.insert(std::minmax(a, b));
  } else {
    cuts_.erase(std::minmax(a, b));
  }
}

class Port::Channel final : public daemon::ControlChannel {
 public:
  Channel(Port& port, int to, Events events) : port_(port), to_(to), events_(std::move(events)) {
    port_.channels_.push_back(this);
    ++port_.counts.connections;
    port_.counts.most_connections = std::max(port_.counts.most_connections, port_.connections());
  }
  ~Channel() override {
    std::erase(port_.channels_, this);
    if (connection_) connection_->is_closed = true;
  }

  void send(std::string_view message) override {
    if (!connection_ || connection_->is_reset) return;
    connection_->messages.emplace_back(Clock::now() + port_.network_.some_delay(), message);
    const daemon::ControlMessage content = decode<daemon::Envelope>(message).message;
    if (std::holds_alternative<daemon::ForGroup>(content)) port_.last_group_message_ = message;
    port_.counts.heartbeats += std::holds_alternative<daemon::Heartbeat>(content) ? 1 : 0;
    if (!is_for_group_or_job(content)) return;
    ++port_.counts.sent;
    const auto other = port_.network_.ports_.find(to_);
    if (other != port_.network_.ports_.end()) ++other->second->counts.received;
  }

  void set_endpoints(const std::vector<daemon::Endpoint>& /*endpoints*/) override {}
  bool is_connected() const override { return connection_ != nullptr; }
  bool reached() const override { return reached_; }
  void probe(std::function<void()> on_refusal) override { on_refusal_ = std::move(on_refusal); }

  /// Returns whether any message was lost.
  bool reset() {
    if (!connection_) return false;
    connection_->is_reset = connection_->is_closed = true;
    const std::size_t in_flight = connection_->messages.size();
    connection_->messages.resize(pick(in_flight + 1));
    return connection_->messages.size() != in_flight;
  }

  /// Notices a broken connection, and makes a new one.
  void advance() {
    if (!port_.reaches(to_)) return;
    const auto other = port_.network_.ports_.find(to_);
    const bool is_up =
        other != port_.network_.ports_.end() && !other->second->refuses_control_connections_;
    if (!is_up) reset();
    if (connection_ && connection_->is_reset) {
      connection_.reset();
      next_dial_ = Clock::now() + port_.network_.some_delay();
    }
    if (!is_up && !reached_ && Clock::now() >= gives_up_at_) {
      gives_up_at_ = kNever;
      events_.on_unreachable();
    }
    if (is_up && !connection_ && Clock::now() >= next_dial_) {
      connection_ = std::make_shared<ControlConnection>(ControlConnection{port_.number_, to_});
      other->second->incoming_.push_back(connection_);
      port_.outgoing_.push_back(connection_);
      reached_ = true;
      events_.on_connected();
    }
    const auto on_refusal = std::exchange(on_refusal_, nullptr);
    if (on_refusal && !is_up) on_refusal();
  }

 private:
  Port& port_;
  const int to_;
  const Events events_;
  std::shared_ptr<ControlConnection> connection_;
  Time next_dial_;
  Time gives_up_at_ = Clock::now() + 1s;
  bool reached_ = false;
  std::function<void()> on_refusal_;
};

void Port::ConnectionEnd::close() {
  open.reset();
  if (connection) std::exchange(connection, nullptr)->closed_by[side] = true;
}

Port::Port(Network& network, int number, const Token& self)
    : network_(network), number_(number), self_(self) {}

Port::~Port() {
  network_.ports_.erase(number_);
  for (const auto& connection : arrivals_) connection->is_reset = true;
  // Messages that the node had queued but not yet written are lost.
  for (const auto& outgoing : outgoing_) {
    if (const auto connection = outgoing.lock())
      connection->messages.resize(pick(connection->messages.size() + 1));
  }
}

std::uint16_t Port::listen(const daemon::ListenAddresses& /*where*/, Interconnect::Owner& owner) {
  owner_ = &owner;
  network_.ports_[number_] = this;
  return static_cast<std::uint16_t>(2 * number_ + 2);
}

std::unique_ptr<daemon::ControlChannel> Port::connect(
    const std::vector<daemon::Endpoint>& endpoints, daemon::ControlChannel::Events events) {
  return std::make_unique<Channel>(*this, port_at(endpoints.front()), std::move(events));
}

void Port::tend_connections(const Token& node) {
  if (!ends_.try_emplace({node, {}}).second) return;
  // A link with a short round trip borrows its large payloads, and any other copies them.
  if (pick(4) != 0) links_.open(node)->note_round_trip({}, {});
  if (node < self_) return;
  // Some links have a second path, or more connections on the first.
  for (const daemon::Slot slot : {daemon::Slot{1, 0}, {0, 1}, {0, 2}}) {
    if (pick(4) == 0) ends_[{node, slot}];
  }
}

void Port::close_link(const Token& node) {
  std::erase_if(ends_, [&](const auto& it) { return it.first.first == node; });
  links_.close(node);
}

std::vector<Port::Place> Port::places() const {
  std::vector<Place> all;
  all.reserve(ends_.size());
  for (const auto& [place, end] : ends_) all.push_back(place);
  return all;
}

void Port::disconnect(const Place& place, const char* reason) {
  ConnectionEnd& end = ends_.at(place);
  end.close();
  end.next_dial = Clock::now() + network_.some_delay();
  links_.deliver();
  if (link_state(place.first).stage == daemon::LinkState::Stage::kOpen) return;
  owner_->link_down(place.first, StatusError(HUDDLE_ERROR_DAEMON_LOST, reason));
}

const char* Port::reset_a_link() {
  if (ends_.empty()) return nullptr;
  const auto& [place, end] = *std::next(ends_.begin(), static_cast<long>(pick(ends_.size())));
  if (!end.connection) return nullptr;
  end.connection->is_reset = true;
  std::size_t most_lost = 0;
  for (MemoryStream::Pipe& pipe : end.connection->written_by) {
    const std::size_t lost = pick(pipe.bytes.size() - pipe.read + 1);
    pipe.bytes.resize(pipe.arrived = pipe.bytes.size() - lost);
    most_lost = std::max(most_lost, lost);
  }
  if (most_lost > sizeof(daemon::WireHeader)) return "frames";
  // With nothing in flight, what this end still keeps has arrived, and will be sent twice.
  const MemoryStream::Pipe& out = end.connection->written_by[end.side];
  const bool has_arrived = out.read == out.bytes.size() && links_.open(place.first)->is_drained();
  return has_arrived && link_state(place.first).has_unacknowledged ? "only acknowledgements"
                                                                   : nullptr;
}

const char* Port::reset_a_control_connection() {
  return !channels_.empty() && channels_[pick(channels_.size())]->reset() ? "control messages"
                                                                          : nullptr;
}

void Port::inject(std::string_view bytes) {
  for (auto& [place, end] : ends_) {
    if (end.open) end.connection->written_by[end.side].bytes += bytes;
  }
}

void Port::dial(const Place& place, ConnectionEnd& end) {
  const auto& [node, slot] = place;
  if (Clock::now() < end.next_dial) return;
  end.next_dial = Clock::now() + 100ms;
  const auto dial_info = owner_->dial_info_for(node);
  if (!dial_info) return disconnect(place, "it is unknown");
  if (node < self_) {
    if (link_state(node).stage != daemon::LinkState::Stage::kOpen) owner_->ask_to_dial(node);
    return;
  }
  const int port = port_at({"", dial_info->port});
  if (!reaches(port)) return;
  const auto other = network_.ports_.find(port);
  if (other == network_.ports_.end()) return disconnect(place, "Connection refused");
  end.connection = std::make_shared<DataConnection>(
      DataConnection{{number_, port}, self_, slot, dial_info->credential});
  other->second->arrivals_.push_back(end.connection);
}

void Port::accept(const std::shared_ptr<DataConnection>& connection) {
  const Token& node = connection->dialler;
  if (!owner_->authenticate(node, connection->credential)) {
    connection->is_reset = true;
    return;
  }
  links_.open(node);
  tend_connections(node);
  ConnectionEnd& end = ends_[{node, connection->slot}];
  end.close();
  end.connection = connection;
  end.side = 1;
  connection->accepted = true;
}

bool Port::write() {
  bool busy = false;
  links_.note_engines_ran();
  for (const Place& place : places()) {
    const auto found = ends_.find(place);
    if (found == ends_.end()) continue;
    ConnectionEnd& end = found->second;
    if (!end.connection) {
      dial(place, end);
    } else if (end.open) {
      MemoryStream::Pipe lost;
      MemoryStream::Pipe& out =
          end.connection->is_reset ? lost : end.connection->written_by[end.side];
      const std::size_t before = out.bytes.size();
      MemoryStream stream(random(), out, out);
      const bool has_more = end.open->write(stream) != daemon::FrameWriter::Outcome::kIdle;
      busy |= out.bytes.size() != before || (has_more && out.read == out.bytes.size());
    }
  }
  return busy || links_.has_completions();
}

bool Port::read_connection(const Place& place) {
  const auto found = ends_.find(place);
  if (found == ends_.end() || !found->second.connection) return false;
  ConnectionEnd& end = found->second;
  const std::shared_ptr<DataConnection> connection = end.connection;
  if (!reaches(connection->ports[1 - end.side])) return false;
  if (connection->accepted && !end.open) {
    const bool is_resumed = link_state(place.first).stage != daemon::LinkState::Stage::kOpening;
    end.open.emplace(links_.open(place.first), place.second);
    end.is_parked = false;
    owner_->link_opened(place.first, is_resumed);
  }

  MemoryStream::Pipe& in = connection->written_by[1 - end.side];
  if (!end.open || (in.read == in.bytes.size() && !end.is_parked)) {
    if (!connection->is_reset && !connection->closed_by[1 - end.side]) return false;
    disconnect(place,
               connection->is_reset ? "Connection reset by peer" : "the other end closed it");
    return true;
  }
  try {
    MemoryStream stream(random(), in, in);
    end.is_parked = end.open->read(stream) == daemon::FrameReader::Outcome::kAwaitsEngines;
  } catch (const StatusError& error) {
    disconnect(place, error.what());
  }
  return true;
}

bool Port::read_control() {
  for (Channel* channel : channels_) channel->advance();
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
  for (const Place& place : places()) busy |= read_connection(place);
  return links_.deliver() || busy;
}

}  // namespace huddle::simulation
