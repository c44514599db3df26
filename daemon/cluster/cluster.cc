#include "daemon/cluster/cluster.h"

#include <algorithm>

#include "base/codec.h"
#include "base/machine.h"
#include "daemon/keys/route_token.h"
#include "daemon/runtime/fd_budget.h"
#include "daemon/runtime/log.h"

namespace huddle::daemon {
namespace {

/// A peer takes three ZeroMQ sockets, a control connection in each direction, a duplicate of the
/// incoming one, and a link.
constexpr std::size_t kDescriptorsPerPeer = 7;
/// The quota counts client connections, each of which takes two descriptors.
constexpr std::size_t kConnectionsPerPeer = kDescriptorsPerPeer / 2;

shm::NodeInfo own_info(const Identity& identity, const Cluster::Options& options) {
  return {.id = identity.id(),
          .peer_protocol = kPeerProtocol,
          .release = std::string(shm::kRelease),
          .host = host_name(),
          .network = network_identity(),
          .rules = options.rules,
          .heartbeat_ms = static_cast<std::uint32_t>(options.timeouts.heartbeat_interval().count()),
          .cluster = options.fingerprint,
          .key = identity.key(),
          .exchange_key = identity.exchange_key()};
}

StatusError blame(const shm::Roster& roster, Node node, huddle_status status,
                  std::string_view fault) {
  return roster.blame({roster.ranks_on(node).front()}, status, fault);
}

}  // namespace

class Cluster::Registration final : public GroupRegistration {
 public:
  Registration(Cluster& cluster, std::size_t nodes) : cluster_(cluster), ends_(nodes) {}

  ~Registration() override {
    for (const auto& end : ends_) {
      if (!end) continue;
      cluster_.routes_.erase(end->incoming);
      cluster_.peers_.at(end->node).routes.erase(end->incoming);
    }
  }

  void add(Peer& peer, const Token& other, const Token& id, const GroupRoute& route) {
    const Token& self = cluster_.info_.id;
    const End end{other, make_route_token(id, self, other), make_route_token(id, other, self)};
    peer.routes[end.incoming] = route;
    cluster_.routes_[end.incoming] = route;
    ends_[index(route.from)] = end;
  }

  const RouteToken& route_token_for(Node node) const override {
    return ends_[index(node)]->outgoing;
  }

  void send(Node node, const GroupMessage& message) override {
    const End& end = *ends_[index(node)];
    cluster_.send(end.node, ForGroup{end.outgoing, end.incoming, message});
  }

  bool open_link(Node node) override {
    const Token& id = ends_[index(node)]->node;
    if (cluster_.fabric_.has_link(id)) return true;
    cluster_.fabric_.open_link(id);
    return false;
  }

  const std::optional<Duration>& clock_ahead(Node node) const override {
    return cluster_.peers_.at(ends_[index(node)]->node).clock().ahead();
  }

  shm::LinkStatus link_to(Node node) const override {
    return cluster_.link_to(ends_[index(node)]->node);
  }

 private:
  struct End {
    Token node;
    RouteToken outgoing;
    RouteToken incoming;
  };

  Cluster& cluster_;
  std::vector<std::optional<End>> ends_;
};

Cluster::Cluster(EventLoop& loop, metrics::Metrics& metrics, Fabric& fabric,
                 const Identity& identity, const Options& options)
    : metrics_(metrics),
      fabric_(fabric),
      identity_(identity),

      info_(own_info(identity, options)),
      on_demand_(options.on_demand),
      connect_timer_(loop, [this] { connect_some(); }),
      detector_(loop, fabric, options.timeouts, peers_) {}

Cluster::~Cluster() = default;

Endpoint Cluster::listen(const Endpoint& endpoint) {
  require_descriptors(descriptor_reserve(), "to listen for peers");
  const std::uint16_t port = fabric_.listen({{endpoint.address}, endpoint.port}, *this);
  return endpoint_.emplace(Endpoint{endpoint.address, port});
}

shm::NodeInfo Cluster::announce(const shm::Listen& request) {
  if (refusal_) throw StatusError(*refusal_);
  shm::NodeInfo info = info_;
  // This runs even where loopback is enough, so that a wrong interface name shows before the job is
  // spread over machines.
  info.addresses = addresses(request.interfaces);
  if (endpoint_) {
    info.port = endpoint_->port;
  } else {
    if (const auto loopback = request.spans_machines ? std::nullopt : loopback_address()) {
      info.addresses = {*loopback};
    }
    if (!ports_on_demand_.contains(info.addresses)) {
      require_descriptors(descriptor_reserve() + 3 * info.addresses.size(), "to listen for peers");
      const std::uint16_t port =
          fabric_.listen({.addresses = info.addresses, .may_be_tentative = true}, *this);
      ports_on_demand_[info.addresses] = port;
    }
    info.port = ports_on_demand_[info.addresses];
  }
  identity_.sign(info);
  if (request.spans_machines || !announced_) announced_ = info;
  return info;
}

std::vector<std::string> Cluster::addresses(const std::string& interfaces) const {
  if (endpoint_) return addresses_to_announce(*endpoint_, "");
  return addresses_to_announce(on_demand_ ? *on_demand_ : Endpoint::all_interfaces(), interfaces);
}

shm::LinkStatus Cluster::link_to(const Token& node) const {
  const Peer& peer = peers_.at(node);
  const Traffic traffic = fabric_.traffic_with(node);
  return {peer.reached(),
          peer.liveness.is_lost,
          fabric_.has_link(node),
          peer.clock().round_trip().count(),
          detector_.unusual_silence(peer).count(),
          traffic.sent,
          traffic.received};
}

void Cluster::describe(shm::DaemonStatus& status) const {
  status.id = info_.id;
  status.host = info_.host;
  status.release = info_.release;
  status.has_cluster_key = info_.cluster != Token();
  status.listen = endpoint_    ? endpoint_->text()
                  : announced_ ? Endpoint{announced_->addresses.front(), announced_->port}.text()
                               : "off";
  for (const auto& [id, peer] : peers_) {
    if (!peer.is_verified()) continue;
    status.peers.push_back({id, peer.host(), peer.endpoint().text(), link_to(id)});
  }
  std::ranges::sort(status.peers, {}, &shm::PeerStatus::address);
}

void Cluster::check(const shm::Roster& roster) const {
  const auto& nodes = roster.nodes;
  const shm::NodeInfo& first = nodes.front();
  const bool spans_networks = std::any_of(
      nodes.begin(), nodes.end(), [&](const auto& node) { return node.network != first.network; });
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    const shm::NodeInfo& node = nodes[i];
    if (node.peer_protocol != kPeerProtocol) {
      throw blame(
          roster, static_cast<Node>(i), HUDDLE_ERROR_VERSION,
          concat("has huddled ", node.release, " (peer protocol ", node.peer_protocol, "), but ",
                 info_.host, " has ", info_.release, " (peer protocol ", kPeerProtocol, ")"));
    }
    if (node.cluster != first.cluster) {
      throw blame(roster, static_cast<Node>(i), HUDDLE_ERROR_MISMATCH,
                  concat("has a daemon with ", node.describe_key(), ", but rank 0's has ",
                         first.describe_key(), ". Give all of them the same cluster_key"));
    }
    if (spans_networks && listens_only_on_loopback(node)) {
      throw blame(roster, static_cast<Node>(i), HUDDLE_ERROR_DAEMON_LOST,
                  concat("has a daemon that listens only on loopback, and the group spans "
                         "machines. ",
                         kAddressAdvice));
    }
  }
  if (nodes.size() > 1 && !announced_) {
    throw StatusError(HUDDLE_ERROR_ARGUMENT, "the daemon was not asked to listen for peers");
  }
}

std::unique_ptr<GroupRegistration> Cluster::register_group(const shm::Roster& roster,
                                                           const Token& id, Account& account,
                                                           GroupListener& group) {
  check(roster);
  const auto is_new = [this](const shm::NodeInfo& node) {
    return node.id != info_.id && !peers_.contains(node.id);
  };
  if (const auto new_peers = static_cast<std::size_t>(
          std::count_if(roster.nodes.begin(), roster.nodes.end(), is_new))) {
    // The charge is tried for all new peers at once, and dropped again, so that a refusal states
    // the whole need.
    account.charge(Resource::kConnections, kConnectionsPerPeer * new_peers);
    require_descriptors(descriptor_reserve() + kDescriptorsPerPeer * new_peers,
                        "for this group's nodes");
  }
  auto registration = std::make_unique<Registration>(*this, roster.nodes.size());
  for (std::size_t i = 0; i < roster.nodes.size(); ++i) {
    const shm::NodeInfo& node = roster.nodes[i];
    if (node.id == info_.id) continue;
    registration->add(add_peer(node, account), node.id, id, {&group, static_cast<Node>(i)});
  }
  return registration;
}

Peer& Cluster::add_peer(const shm::NodeInfo& info, Account& account) {
  auto found = peers_.find(info.id);
  if (found == peers_.end()) {
    Charge descriptors = account.charge(Resource::kConnections, kConnectionsPerPeer);
    found = peers_.try_emplace(info.id, identity_, std::move(descriptors)).first;
  }
  Peer& peer = found->second;
  if (peer.liveness.is_lost) peer.reset();
  if (!peer.is_verified()) {
    peer.add_info(info);
    unconnected_.push_back(info.id);
    connect_timer_.set(Time());
  }
  detector_.start();
  return peer;
}

Peer* Cluster::verified_peer(const Token& node) {
  const auto found = peers_.find(node);
  if (found == peers_.end()) return nullptr;
  Peer& peer = found->second;
  if (!peer.has_unverified_info()) return peer.is_verified() ? &peer : nullptr;
  try {
    peer.verify_and_connect(*announced_, fabric_, [this, node] { detector_.on_disconnect(node); });
  } catch (const StatusError& error) {
    detector_.on_cannot_connect(node, error.message);
    return nullptr;
  }
  detector_.on_connecting(node, peer);
  return &peer;
}

void Cluster::connect_some() {
  for (int i = 0; i < 8 && !unconnected_.empty(); ++i, unconnected_.pop_front()) {
    verified_peer(unconnected_.front());
  }
  if (!unconnected_.empty()) connect_timer_.set_after(std::chrono::microseconds(1));
}

void Cluster::send(const Token& node, ControlMessage message) {
  if (const auto peer = peers_.find(node); peer != peers_.end()) {
    peer->second.send(std::move(message));
  }
}

std::optional<Token> Cluster::on_message(std::string_view bytes) {
  Envelope envelope;
  try {
    if (const auto protocol = decode<std::uint32_t>(bytes); protocol != kPeerProtocol) {
      throw StatusError(HUDDLE_ERROR_VERSION, concat("it speaks peer protocol ", protocol,
                                                     ", but this daemon speaks ", kPeerProtocol));
    }
    envelope = decode<Envelope>(bytes);
    if (envelope.to != info_.id) throw StatusError(HUDDLE_ERROR_ARGUMENT, "it wants another node");
    // A peer may learn of a group, and so of this node, before this node does.
    if (verified_peer(envelope.from) == nullptr) return Token();
    if (!authenticate(envelope.from, envelope.credential)) {
      throw StatusError(HUDDLE_ERROR_ARGUMENT, "it is not the node that it claims to be");
    }
  } catch (const StatusError& error) {
    stranger_dropped(error);
    return std::nullopt;
  }

  Peer& peer = peers_.at(envelope.from);
  detector_.on_message(peer, envelope.message);
  if (std::holds_alternative<DialMe>(envelope.message) && info_.id < envelope.from) {
    fabric_.open_link(envelope.from);
  } else if (const auto* for_group = std::get_if<ForGroup>(&envelope.message)) {
    route(envelope.from, *for_group);
  } else if (const auto* heartbeat = std::get_if<Heartbeat>(&envelope.message)) {
    peer.on(*heartbeat);
  } else if (const auto* echo = std::get_if<Echo>(&envelope.message)) {
    peer.on(*echo);
  }
  return envelope.from;
}

void Cluster::route(const Token& from, const ForGroup& for_group) {
  if (const auto found = routes_.find(for_group.route_token); found != routes_.end()) {
    found->second.group->on_message(found->second.from, for_group.message);
  } else if (for_group.message.index() < GroupMessage(UnknownGroup{}).index()) {
    send(from, ForGroup{for_group.return_token, for_group.route_token, UnknownGroup{}});
  }
}

std::size_t Cluster::descriptor_reserve() const {
  return 16 + static_cast<std::size_t>(std::count_if(
                  peers_.begin(), peers_.end(),
                  [this](const auto& peer) { return !fabric_.has_link(peer.first); }));
}

void Cluster::disconnect_all() {
  detector_.stop();
  peers_.clear();
}

std::byte* Cluster::recv_buffer(const FrameHeader& header) {
  const auto route = routes_.find(header.route_token);
  return route == routes_.end() ? nullptr
                                : route->second.group->recv_buffer(route->second.from, header);
}

void Cluster::on_recv(const FrameHeader& header) {
  const auto route = routes_.find(header.route_token);
  if (route != routes_.end()) route->second.group->on_recv(route->second.from, header);
}

std::optional<LinkOwner::DialInfo> Cluster::dial_info_for(const Token& node) {
  const Peer* peer = verified_peer(node);
  if (peer == nullptr) return std::nullopt;
  return DialInfo{peer->endpoint().next_port(), peer->credential()};
}

bool Cluster::authenticate(const Token& node, const NodeCredential& credential) {
  Peer* peer = verified_peer(node);
  return peer != nullptr && peer->authenticate(credential);
}

void Cluster::link_opened(const Token& node) {
  log::debug("opened a link to node ", node.hex());
  metrics_.count_link();
  const auto peer = peers_.find(node);
  if (peer == peers_.end()) return;
  for (const RouteToken& route_token : peer->second.route_tokens()) {
    if (const auto route = routes_.find(route_token); route != routes_.end()) {
      route->second.group->link_opened();
    }
  }
}

void Cluster::stranger_dropped(const StatusError& reason) {
  log::write(reason.status == HUDDLE_ERROR_VERSION ? log::Level::kWarn : log::Level::kDebug,
             "dropped a stranger: " + reason.message);
  metrics_.count_stranger();
}

}  // namespace huddle::daemon
