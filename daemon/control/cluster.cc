#include "daemon/control/cluster.h"

#include <algorithm>

#include "daemon/control/ticket.h"
#include "daemon/log.h"
#include "daemon/loop/headroom.h"
#include "shm/codec.h"
#include "shm/machine.h"
#include "shm/messages.h"

namespace huddle::daemon {
namespace {

using shm::concat;
using shm::Error;
using shm::Token;

constexpr std::chrono::milliseconds kTick{500};
constexpr int kMaxSilentTicks = 18;
/// A daemon that stops in good order ends its groups first, but that news takes another connection.
constexpr std::chrono::milliseconds kLossGrace{250};

constexpr std::string_view kAddressAdvice =
    "Choose the interface with HUDDLE_IFNAME, or with --listen for a service";

shm::NodeCard own_card(std::vector<shm::Rule> rules) {
  return {.id = Token::random(),
          .peer_protocol = kPeerProtocol,
          .release = std::string(shm::kRelease),
          .host = shm::host_name(),
          .network = shm::network_identity(),
          .rules = std::move(rules)};
}

Error blame(const shm::Roster& roster, Node node, huddle_status status, std::string_view fault) {
  return roster.blame({roster.ranks_on(node).front()}, status, fault);
}

}  // namespace

class Cluster::Membership final : public Enrolment {
 public:
  Membership(Cluster& cluster, std::size_t nodes) : cluster_(cluster), ends_(nodes) {}

  ~Membership() override {
    for (const auto& end : ends_) {
      if (!end) continue;
      cluster_.routes_.erase(end->incoming);
      cluster_.peers_.at(end->node).tickets.erase(end->incoming);
    }
  }

  void add(const shm::Roster& roster, Node node, Correspondent& group) {
    const Token& self = cluster_.card_.id;
    const Token& other = roster.nodes[index(node)].id;
    const End end{other, make_ticket(roster.secret, self, other),
                  make_ticket(roster.secret, other, self)};
    cluster_.meet(roster, node).tickets.insert(end.incoming);
    cluster_.routes_[end.incoming] = {&group, node};
    ends_[index(node)] = end;
  }

  const Ticket& ticket_for(Node node) const override { return ends_[index(node)]->outgoing; }

  void tell(Node node, const GroupMessage& message) override {
    cluster_.send(ends_[index(node)]->node, ForGroup{ticket_for(node), message});
  }

  bool open_link(Node node) override {
    const Token& id = ends_[index(node)]->node;
    if (cluster_.links_.is_open(id)) return true;
    cluster_.links_.open(id);
    return false;
  }

 private:
  struct End {
    Token node;
    Ticket outgoing;
    Ticket incoming;
  };

  Cluster& cluster_;
  std::vector<std::optional<End>> ends_;
};

Cluster::Cluster(EventLoop& loop, metrics::Metrics& metrics, std::vector<shm::Rule> rules)
    : loop_(loop),
      metrics_(metrics),
      card_(own_card(std::move(rules))),
      links_(loop, card_.id, *this),
      tick_(loop, [this] { on_tick(); }),
      loss_due_(loop, [this] { deliver_losses(); }) {}

Cluster::~Cluster() = default;

Endpoint Cluster::listen(const Endpoint& endpoint) {
  require_descriptors(headroom(), "to listen for peers");
  PeerPorts ports = listen_for_peers(endpoint);
  switchboard_.emplace(loop_, std::move(ports.control), ports.control_endpoint,
                       [this](std::string_view bytes) { on_message(bytes); });
  links_.listen(std::move(ports.data));
  return endpoint_.emplace(ports.control_endpoint);
}

shm::NodeCard Cluster::announce(const std::string& interfaces) {
  shm::NodeCard card = card_;
  const Endpoint wanted = endpoint_.value_or(Endpoint::all_interfaces());
  card.addresses = addresses_to_announce(wanted, interfaces);
  card.port = endpoint_ ? wanted.port : listen(wanted).port;
  return card;
}

void Cluster::check(const shm::Roster& roster) const {
  const auto& nodes = roster.nodes;
  const bool spans_networks = std::any_of(nodes.begin(), nodes.end(), [&](const auto& node) {
    return node.network != nodes.front().network;
  });
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    const shm::NodeCard& node = nodes[i];
    if (node.peer_protocol != kPeerProtocol) {
      throw blame(
          roster, static_cast<Node>(i), HUDDLE_ERROR_VERSION,
          concat("has huddled ", node.release, " (peer protocol ", node.peer_protocol, "), but ",
                 card_.host, " has ", card_.release, " (peer protocol ", kPeerProtocol, ")"));
    }
    if (spans_networks && listens_only_on_loopback(node)) {
      throw blame(roster, static_cast<Node>(i), HUDDLE_ERROR_DAEMON_LOST,
                  concat("has a daemon that listens only on loopback, and the group spans "
                         "machines. ",
                         kAddressAdvice));
    }
  }
  if (nodes.size() > 1 && !switchboard_) {
    throw Error(HUDDLE_ERROR_ARGUMENT, "the daemon was not asked to listen for peers");
  }
}

std::unique_ptr<Enrolment> Cluster::enrol(const shm::Roster& roster, Correspondent& group) {
  check(roster);
  // A peer takes three ZeroMQ sockets, a control connection each way, and a link.
  const auto is_new = [this](const shm::NodeCard& node) {
    return node.id != card_.id && !peers_.contains(node.id);
  };
  if (const auto strangers = std::count_if(roster.nodes.begin(), roster.nodes.end(), is_new)) {
    require_descriptors(headroom() + 6 * static_cast<std::size_t>(strangers),
                        "for this group's nodes");
  }
  auto membership = std::make_unique<Membership>(*this, roster.nodes.size());
  for (std::size_t i = 0; i < roster.nodes.size(); ++i) {
    if (roster.nodes[i].id != card_.id) membership->add(roster, static_cast<Node>(i), group);
  }
  return membership;
}

Cluster::Peer& Cluster::meet(const shm::Roster& roster, Node node) {
  const shm::NodeCard& card = roster.nodes[index(node)];
  if (const auto known = peers_.find(card.id); known != peers_.end() && !known->second.lost) {
    return known->second;
  }
  const auto address = choose_address(card_, card);
  if (!address) {
    std::string offered;
    for (const std::string& each : card.addresses) offered += (offered.empty() ? "" : ", ") + each;
    throw blame(roster, node, HUDDLE_ERROR_DAEMON_LOST,
                concat("has no address that leads away from ", card_.host, ", among ", offered,
                       ". ", kAddressAdvice));
  }
  const Endpoint endpoint{*address, card.port};
  auto line = switchboard_->connect(endpoint, [this, id = card.id] {
    Peer& peer = peers_.at(id);
    peer.lost = true;
    report_loss(peer, concat("the daemon at ", peer.endpoint.text(), " died"), false);
  });

  Peer& peer = peers_[card.id];
  peer = {endpoint, std::move(line), std::move(peer.tickets)};
  if (tick_.when() == shm::kNever) tick_.set_after(kTick);
  return peer;
}

void Cluster::send(const Token& node, ControlMessage message) {
  const auto peer = peers_.find(node);
  if (peer == peers_.end()) return;
  const Envelope envelope{.from = card_.id, .to = node, .message = std::move(message)};
  peer->second.line->send(shm::encode(envelope));
}

void Cluster::on_message(std::string_view bytes) {
  Envelope envelope;
  try {
    if (const auto protocol = shm::decode<std::uint32_t>(bytes); protocol != kPeerProtocol) {
      throw Error(HUDDLE_ERROR_VERSION, concat("it speaks peer protocol ", protocol,
                                               ", but this daemon speaks ", kPeerProtocol));
    }
    envelope = shm::decode<Envelope>(bytes);
    if (envelope.to != card_.id) throw Error(HUDDLE_ERROR_ARGUMENT, "it wants another node");
  } catch (const Error& error) {
    stranger_dropped(error);
    return;
  }

  // A peer may learn of a group, and so of this node, before this node does.
  const auto peer = peers_.find(envelope.from);
  if (peer == peers_.end()) return;
  peer->second.silent_ticks = 0;
  if (std::holds_alternative<DialMe>(envelope.message) && card_.id < envelope.from) {
    links_.open(envelope.from);
  } else if (const auto* mail = std::get_if<ForGroup>(&envelope.message)) {
    if (const auto route = routes_.find(mail->ticket); route != routes_.end()) {
      route->second.group->hear(route->second.from, mail->message);
    }
  }
}

bool Cluster::is_awaited(const Peer& peer) const {
  return std::any_of(peer.tickets.begin(), peer.tickets.end(), [&](const Ticket& ticket) {
    const Route& route = routes_.at(ticket);
    return !peer.line->reached() || route.group->depends_on(route.from);
  });
}

void Cluster::on_tick() {
  for (auto it = peers_.begin(); it != peers_.end();) {
    auto& [id, peer] = *it;
    if (peer.tickets.empty() && (peer.lost || !peer.line->reached())) {
      if (!links_.is_open(id)) links_.close(id);
      it = peers_.erase(it);
      continue;
    }
    if (!peer.lost && !peer.tickets.empty()) send(id, Heartbeat{});
    peer.silent_ticks = !peer.lost && is_awaited(peer) ? peer.silent_ticks + 1 : 0;
    if (peer.silent_ticks > kMaxSilentTicks) {
      peer.lost = true;
      links_.close(id);
      const std::string wait = shm::in_seconds((kMaxSilentTicks * kTick).count());
      report_loss(peer,
                  peer.line->reached() ? concat("the daemon at ", peer.endpoint.text(),
                                                " has been silent for ", wait)
                                       : concat("nothing has answered at ", peer.endpoint.text(),
                                                " for ", wait, ". ", kAddressAdvice),
                  /*frames_lost=*/true);
    }
    ++it;
  }
  if (!peers_.empty()) tick_.set_after(kTick);
}

void Cluster::report_loss(const Peer& peer, std::string reason, bool frames_lost) {
  if (peer.tickets.empty()) return;
  losses_.push_back({Clock::now() + kLossGrace,
                     {peer.tickets.begin(), peer.tickets.end()},
                     std::move(reason),
                     frames_lost});
  loss_due_.set(losses_.front().due);
}

void Cluster::deliver_losses() {
  const Loss loss = std::move(losses_.front());
  losses_.pop_front();
  if (!losses_.empty()) loss_due_.set(losses_.front().due);
  for (const Ticket& ticket : loss.tickets) {
    if (const auto route = routes_.find(ticket); route != routes_.end()) {
      route->second.group->node_lost(route->second.from, loss.reason, loss.frames_lost);
    }
  }
}

std::size_t Cluster::headroom() const {
  return 16 + static_cast<std::size_t>(
                  std::count_if(peers_.begin(), peers_.end(),
                                [this](const auto& peer) { return !links_.is_open(peer.first); }));
}

void Cluster::hang_up() {
  tick_.set(shm::kNever);
  peers_.clear();
  switchboard_.reset();
}

std::byte* Cluster::landing(const FrameHeader& header) {
  const auto route = routes_.find(header.ticket);
  return route == routes_.end() ? nullptr
                                : route->second.group->landing(route->second.from, header);
}

void Cluster::landed(const FrameHeader& header) {
  const auto route = routes_.find(header.ticket);
  if (route != routes_.end()) route->second.group->landed(route->second.from, header);
}

std::optional<Endpoint> Cluster::data_endpoint(const Token& node) {
  const auto peer = peers_.find(node);
  if (peer == peers_.end()) return std::nullopt;
  return peer->second.endpoint.next_port();
}

void Cluster::link_ended(const Token& node, const Error& reason, bool orderly) {
  const auto peer = peers_.find(node);
  if (peer == peers_.end()) return;
  const std::string text =
      concat("the link to the daemon at ", peer->second.endpoint.next_port().text(),
             " broke: ", reason.message);
  log::debug(text);
  report_loss(peer->second, text, !orderly);
}

void Cluster::link_opened(const Token& node) {
  log::debug("opened a link to node ", node.hex());
  metrics_.count_link();
  const auto& tickets = peers_.at(node).tickets;
  for (const Ticket& ticket : std::vector(tickets.begin(), tickets.end())) {
    if (const auto route = routes_.find(ticket); route != routes_.end()) {
      route->second.group->link_opened();
    }
  }
}

void Cluster::stranger_dropped(const Error& reason) {
  log::write(reason.status == HUDDLE_ERROR_VERSION ? log::Level::kWarn : log::Level::kDebug,
             "dropped a stranger: " + reason.message);
  metrics_.count_stranger();
}

}  // namespace huddle::daemon
