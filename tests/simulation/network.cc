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

class Port::Caller final : public daemon::ControlChannel {
 public:
  Caller(Port& port, std::shared_ptr<Wire> wire) : port_(port), wire_(std::move(wire)) {}
  ~Caller() override {
    std::erase(port_.outgoing_, wire_);
    wire_->is_closed = true;
    if (!wire_->reached) wire_->messages.clear();
  }

  void send(std::string_view message) override {
    if (wire_->is_reset) return;
    wire_->messages.emplace_back(Clock::now() + some_delay(), message);
    if (std::holds_alternative<daemon::ForGroup>(decode<daemon::Envelope>(message).message)) {
      port_.last_mail_ = message;
    }
  }
  bool reached() const override { return wire_->reached; }
  void probe(std::function<void()> on_refusal) override {
    wire_->on_refusal = std::move(on_refusal);
  }

 private:
  Port& port_;
  const std::shared_ptr<Wire> wire_;
};

Port::Port(Network& network, int number, const Token& self)
    : network_(network), number_(number), self_(self) {}

Port::~Port() {
  network_.ports_.erase(number_);
  for (const auto& cable : arrivals_) cable->is_reset = true;
  // What it had queued, but not yet written, dies with it.
  for (const auto& [number, port] : network_.ports_) {
    for (const auto& wire : port->incoming_) {
      if (wire->from == number_) wire->messages.resize(pick(wire->messages.size() + 1));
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
  outgoing_.push_back(std::make_shared<Wire>(
      Wire{.from = number_, .to = port_at(endpoint), .on_hang_up = std::move(on_hang_up)}));
  return std::make_unique<Caller>(*this, outgoing_.back());
}

Port::End& Port::end_for(const Token& node) {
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

void Port::break_a_link() {
  if (ends_.empty()) return;
  const End& end = std::next(ends_.begin(), static_cast<long>(pick(ends_.size())))->second;
  if (end.cable) end.cable->is_reset = true;
}

void Port::break_a_line() {
  if (outgoing_.empty()) return;
  Wire& wire = *outgoing_[pick(outgoing_.size())];
  if (!wire.reached) return;
  wire.is_reset = true;
  wire.messages.clear();
}

void Port::inject(std::string_view bytes) {
  for (auto& [node, end] : ends_) {
    if (end.is_open) end.cable->written_by[end.side].bytes += bytes;
  }
}

void Port::dial(const Token& node, End& end) {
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
  end.cable = std::make_shared<Cable>(Cable{{number_, port}, self_, dial_info->credential});
  other->second->arrivals_.push_back(end.cable);
}

void Port::accept(const std::shared_ptr<Cable>& cable) {
  const Token& node = cable->dialler;
  if (!owner_->authenticate(node, cable->pass)) {
    cable->is_reset = true;
    return;
  }
  if (has_link(node)) end_link(node, "it was replaced", false);
  End& end = end_for(node);
  end.cable = cable;
  end.side = 1;
  cable->accepted = true;
}

bool Port::write() {
  bool busy = false;
  for (const Token& node : linked_nodes()) {
    End& end = ends_.at(node);
    if (!end.is_open && Clock::now() > end.since + kTimeToConnect) {
      end_link(node, "it has not connected", false);
    } else if (!end.cable) {
      dial(node, end);
    } else if (end.is_open && end.link.has_output()) {
      MemoryStream::Pipe& out = end.cable->written_by[end.side];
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
  if (found == ends_.end() || !found->second.cable) return false;
  End& end = found->second;
  const std::shared_ptr<Cable> cable = end.cable;
  if (!reaches(cable->ports[1 - end.side])) return false;
  if (cable->is_reset) {
    end_link(node, "Connection reset by peer", false);
    return true;
  }
  if (!cable->accepted) return false;
  if (!std::exchange(end.is_open, true)) owner_->link_opened(node);

  MemoryStream::Pipe& in = cable->written_by[1 - end.side];
  if (in.read == in.bytes.size()) {
    if (cable->closed_by[1 - end.side]) end_link(node, "the other end closed it", pick(2) == 0);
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

bool Port::read_lines() {
  for (const auto& wire : std::vector(outgoing_)) {
    if (!reaches(wire->to)) continue;
    const auto other = network_.ports_.find(wire->to);
    const bool is_up = other != network_.ports_.end() && !other->second->rejects_callers_;
    if (!is_up && wire->reached) {
      wire->is_reset = true;
      wire->messages.clear();
    }
    if (is_up && !std::exchange(wire->reached, true)) {
      other->second->incoming_.push_back(wire);
    } else if ((!is_up || wire->is_reset) && wire->reached && wire->on_hang_up) {
      std::exchange(wire->on_hang_up, nullptr)();
    }
    const auto on_refusal = std::exchange(wire->on_refusal, nullptr);
    if (on_refusal && !is_up) on_refusal();
  }
  bool busy = false;
  for (const auto& wire : std::vector(incoming_)) {
    while (reaches(wire->from) && !wire->messages.empty() &&
           wire->messages.front().first <= Clock::now()) {
      const std::string message = std::move(wire->messages.front().second);
      wire->messages.pop_front();
      wire->sender = owner_->on_message(message).value_or(Token());
      busy = true;
    }
    if (reaches(wire->from) && wire->messages.empty() && wire->is_closed) {
      std::erase(incoming_, wire);
      if (!wire->is_reset) owner_->on_close_by(wire->sender);
    }
  }
  return busy;
}

bool Port::read() {
  bool busy = read_lines();
  for (const auto& cable : std::exchange(arrivals_, {})) accept(cable);
  for (const Token& node : linked_nodes()) busy |= read_link(node);
  return busy;
}

}  // namespace huddle::simulation
