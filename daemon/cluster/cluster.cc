#include "daemon/cluster/cluster.h"
#include "daemon/cluster/registration.h"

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

constexpr std::size_t kConnectsPerTurn = 8;
/// The private daemon of a job that has just ended keeps its ports for 2 s more.
constexpr std::chrono::seconds kTimeForEarlierDaemon{4};

shm::NodeInfo own_info(const Identity& identity, const Cluster::Options& options) {
  return {.id = identity.id(),
          .peer_protocol = kPeerProtocol,
          .release = std::string(shm::kRelease),
          .host = host_name(),
          .network = network_identity(),
          .rules = options.rules,
          .cluster = options.fingerprint,
          .transport = options.transport,
          .key = identity.key(),
          .exchange_key = identity.exchange_key()};
}

StatusError blame(const shm::Roster& roster, Node node, huddle_status status,
                  std::string_view fault) {
  return roster.blame({roster.ranks_on(node).front()}, status, fault);
}

/// Whether the sender wants something of this node. Other messages may have crossed a Goodbye.
bool is_a_call(const ControlMessage& message) {
  const auto* heartbeat = std::get_if<Heartbeat>(&message);
  if (heartbeat != nullptr) return heartbeat->is_needed;
  return !std::holds_alternative<Echo>(message) && !std::holds_alternative<Goodbye>(message);
}

}  // namespace

Cluster::Cluster(EventLoop& loop, metrics::Metrics& metrics, Interconnect& interconnect,
                 const Identity& identity, const Options& options)
    : loop_(loop),
      metrics_(metrics),
      interconnect_(interconnect),
      identity_(identity),
      info_(own_info(identity, options)),
      on_demand_(options.on_demand),
      connect_timer_(loop, [this] { connect_some(); }),
      detector_(loop, interconnect, options.timeouts, peers_,
                [this](const Token& node) { forget(node); }) {}

Cluster::~Cluster() = default;

Endpoint Cluster::listen(const Endpoint& endpoint) {
  require_descriptors(descriptor_reserve(), "to listen for peers");
  const std::uint16_t port = interconnect_.listen({{endpoint.address}, endpoint.port}, *this);
  return endpoint_.emplace(Endpoint{endpoint.address, port});
}

void Cluster::choose_transport() {
  const shm::TransportStatus status = interconnect_.transport_status();
  if (status.choice == TransportChoice::kFabric && status.provider.empty()) {
    throw StatusError(HUDDLE_ERROR_SYSTEM, "the transport is set to fabric, but " + status.fault);
  }
  info_.provider = status.provider;
}

shm::NodeInfo Cluster::announce(const shm::Listen& request) {
  if (refusal_) throw StatusError(*refusal_);
  choose_transport();
  if (!info_.suits(request.transport)) {
    throw StatusError(HUDDLE_ERROR_MISMATCH,
                      concat("HUDDLE_TRANSPORT is ", name_of(request.transport),
                             ", but the daemon's transport is ", name_of(info_.transport),
                             ", and its jobs share its links. Start it with --transport ",
                             name_of(request.transport)));
  }
  shm::NodeInfo info = info_;
  // This runs even where loopback is enough, so that a wrong interface name shows before the job is
  // spread over machines.
  info.addresses = addresses(request.interfaces);
  if (endpoint_) {
    info.port = endpoint_->port;
  } else {
    const bool is_address_fixed = on_demand_ && on_demand_->port != 0 && !on_demand_->is_wildcard();
    if (const auto loopback =
            request.spans_machines || is_address_fixed ? std::nullopt : loopback_address()) {
      info.addresses = {*loopback};
    }
    info.port = listen_on_demand(info.addresses);
  }
  info.spread = addresses_to_spread_over(info.addresses, request.interfaces);
  identity_.sign(info);
  if (request.spans_machines || !announced_) announced_ = info;
  return info;
}

std::uint16_t Cluster::listen_on_demand(const std::vector<std::string>& addresses) {
  const auto known = ports_on_demand_.find(addresses);
  if (known != ports_on_demand_.end()) return known->second;
  require_descriptors(descriptor_reserve() + 3 * addresses.size(), "to listen for peers");
  ListenAddresses where{addresses, on_demand_ ? on_demand_->port : std::uint16_t{0},
                        /*may_be_tentative=*/!on_demand_ || on_demand_->is_wildcard()};
  if (where.port == 0) return ports_on_demand_[addresses] = interconnect_.listen(where, *this);

  for (const auto& [open, port] : ports_on_demand_) {
    std::erase_if(where.addresses,
                  [&all = open](const auto& it) { return std::ranges::count(all, it) != 0; });
  }
  where.patience = kTimeForEarlierDaemon;
  try {
    if (!where.addresses.empty()) interconnect_.listen(where, *this);
  } catch (const StatusError& error) {
    throw StatusError(
        error.status,
        concat("HUDDLE_LISTEN: ", error.message,
               ". It needs an address of this node, and two ports that no other job uses"));
  }
  return ports_on_demand_[addresses] = where.port;
}

std::vector<std::string> Cluster::addresses(const std::string& interfaces) const {
  if (endpoint_) return addresses_to_announce(*endpoint_, "");
  return addresses_to_announce(on_demand_ ? *on_demand_ : Endpoint::all_interfaces(), interfaces);
}

shm::LinkStatus Cluster::link_to(const Token& node) const {
  const Peer& peer = peers_.at(node);
  const Traffic traffic = interconnect_.link_state(node).traffic;
  const Duration silence = detector_.unusual_silence(peer);
  return {peer.reached(),
          peer.liveness.is_lost,
          is_link_open(node),
          peer.clock().round_trip().count(),
          silence != Duration() && peer.is_needed() ? silence.count() : 0,
          traffic.sent,
          traffic.received};
}

std::optional<PeerState> Cluster::peer_state(const Token& node) const {
  const auto found = peers_.find(node);
  if (found == peers_.end()) return std::nullopt;
  const Peer& peer = found->second;
  return PeerState{peer.liveness.is_lost, detector_.unusual_silence(peer) != Duration(),
                   peer.clock().timing().ahead.value_or(Duration())};
}

bool Cluster::awaits(const Sent& sent, Duration longest_silence) const {
  const auto found = peers_.find(sent.node);
  if (found == peers_.end()) return false;
  const Peer& peer = found->second;
  return !peer.liveness.is_lost && detector_.unusual_silence(peer) < longest_silence &&
         (peer.sequence().keeps_any_up_to(sent.last_message) ||
          interconnect_.has_unacknowledged(sent.node, sent.route_token));
}

bool Cluster::owes_any_peer() const {
  return std::ranges::any_of(peers_, [this](const auto& entry) {
    const auto& [id, peer] = entry;
    return !peer.liveness.is_lost &&
           (peer.sequence().last_kept() != 0 || interconnect_.link_state(id).has_unacknowledged);
  });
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
    status.peers.push_back(
        {id, peer.host(), peer.endpoint().text(), link_to(id), interconnect_.link_paths(id)});
  }
  std::ranges::sort(status.peers, {}, &shm::PeerStatus::address);
}

void Cluster::check(const shm::Roster& roster) const {
  const auto& nodes = roster.nodes;
  const shm::NodeInfo& first = *nodes.front();
  const bool spans_networks = std::any_of(
      nodes.begin(), nodes.end(), [&](const auto& node) { return node->network != first.network; });
  const auto insists =
      std::ranges::find(nodes, TransportChoice::kFabric, &shm::NodeInfo::transport);
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    const shm::NodeInfo& node = *nodes[i];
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
    if (insists != nodes.end() && node.provider != (*insists)->provider) {
      throw blame(roster, static_cast<Node>(i), HUDDLE_ERROR_MISMATCH,
                  concat("has a daemon that uses ",
                         node.provider.empty() ? "only TCP" : "libfabric's " + node.provider,
                         ", but that on ", (*insists)->host, " is set to use libfabric's ",
                         (*insists)->provider, ". Give all of them the same HUDDLE_TRANSPORT"));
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
                                                           const Token& id,
                                                           const std::vector<Node>& neighbours,
                                                           Account& account, GroupListener& group) {
  check(roster);
  const auto is_new = [&](Node node) { return !peers_.contains(roster.info_of(node).id); };
  if (const auto new_peers = static_cast<std::size_t>(std::ranges::count_if(neighbours, is_new))) {
    // The charge is tried for all new peers at once, and dropped again, so that a refusal states
    // the whole need.
    account.charge(Resource::kConnections, kConnectionsPerPeer * new_peers);
    require_descriptors(descriptor_reserve() + kDescriptorsPerPeer * new_peers,
                        "for this group's nodes");
  }
  auto registration = std::make_unique<Registration>(*this, roster, id, account, group);
  for (auto& [node, peer] : peers_) registration->add_route(node, peer);
  for (const Node node : neighbours) registration->route_to(node);
  return registration;
}

void Cluster::add_peer(const Token& node, Account& account) {
  Charge descriptors = account.charge(Resource::kConnections, kConnectionsPerPeer);
  Peer& peer = peers_.try_emplace(node, identity_, std::move(descriptors)).first->second;
  for (Registration* registration : registrations_) registration->add_route(node, peer);
  detector_.start();
}

void Cluster::introduce(Peer& peer, const shm::NodeInfo& info) {
  if (peer.liveness.is_lost) peer.reset();
  if (peer.is_verified()) return peer.add_paths(*announced_, info);
  if (!peer.has_unverified_info()) unconnected_.push_back(info.id);
  peer.add_info(info);
  connect_timer_.set(Time());
}

void Cluster::admit(const Token& node, const NodeCredential& credential) {
  if (node == info_.id || peers_.contains(node)) return;
  for (Registration* registration : registrations_) {
    const shm::NodeInfo* info = registration->find(node);
    if (info == nullptr || !is_genuine(credential, info->key, info_.id)) continue;
    try {
      return add_peer(node, registration->account());
    } catch (const StatusError& error) {
      // The callers would otherwise wait, and then blame a firewall.
      registration->group().cut_off(error.message);
      return;
    }
  }
}

void Cluster::forget(const Token& node) {
  for (Registration* registration : registrations_) registration->remove_route(node);
  interconnect_.close_link(node);
  send(node, Goodbye{});
  peers_.erase(node);
}

Peer* Cluster::verified_peer(const Token& node) {
  const auto found = peers_.find(node);
  if (found == peers_.end()) return nullptr;
  Peer& peer = found->second;
  if (!peer.has_unverified_info()) return peer.is_verified() ? &peer : nullptr;
  try {
    const auto on_connected = [this, &peer] {
      if (peer.clock().samples() != 0) metrics_.count_reconnection(/*is_link=*/false);
      peer.on_connected();
    };
    const auto on_unreachable = [this, node] { detector_.on_unreachable(node); };
    require_descriptors(kDescriptorsPerPeer, "for another node");
    peer.verify_and_connect(*announced_, interconnect_, {on_connected, on_unreachable});
  } catch (const StatusError& error) {
    detector_.on_cannot_connect(node, error.message);
    return nullptr;
  }
  detector_.on_connecting(node, peer);
  return &peer;
}

void Cluster::connect_some() {
  for (std::size_t i = 0; i < kConnectsPerTurn && !unconnected_.empty();
       ++i, unconnected_.pop_front()) {
    const Token node = unconnected_.front();
    if (verified_peer(node) != nullptr &&
        interconnect_.link_state(node).stage == LinkState::Stage::kOpening) {
      interconnect_.ping_link(node);
    }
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
    if (is_a_call(envelope.message)) admit(envelope.from, envelope.credential);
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
  FailureDetector::on_message(peer, envelope.message);
  if (!peer.receive(envelope)) return envelope.from;
  if (std::holds_alternative<DialMe>(envelope.message) && info_.id < envelope.from) {
    // If this end still has a connection, the ping shows whether that is broken.
    interconnect_.ping_link(envelope.from);
  } else if (const auto* for_group = std::get_if<ForGroup>(&envelope.message)) {
    route(envelope.from, *for_group);
  } else if (const auto* for_job = std::get_if<ForJob>(&envelope.message);
             for_job && job_listener_) {
    job_listener_(envelope.from, *for_job);
  }
  return envelope.from;
}

void Cluster::route(const Token& from, const ForGroup& for_group) {
  if (const auto found = routes_.find(for_group.route_token); found != routes_.end()) {
    found->second.group->on_message(found->second.from, for_group.message);
  } else if (!for_group.may_be_early && !std::holds_alternative<UnknownGroup>(for_group.message)) {
    send(from, ForGroup{for_group.return_token, for_group.route_token, UnknownGroup{}});
  }
}

std::size_t Cluster::descriptor_reserve() const {
  return 16 + static_cast<std::size_t>(
                  std::count_if(peers_.begin(), peers_.end(),
                                [this](const auto& peer) { return !is_link_open(peer.first); }));
}

void Cluster::disconnect_all() {
  detector_.stop();
  peers_.clear();
}

void Cluster::on_frame(const FrameHeader& header, ScratchPool::Lease payload) {
  const auto route = routes_.find(header.route_token);
  if (route == routes_.end()) return;
  route->second.group->on_frame(route->second.from, header, std::move(payload));
}

std::optional<LinkOwner::DialInfo> Cluster::dial_info_for(const Token& node) {
  // One of many new links waits until `connect_some` gets to it.
  const auto known = peers_.find(node);
  if (unconnected_.size() > 8 * kConnectsPerTurn && known != peers_.end() &&
      known->second.has_unverified_info()) {
    return std::nullopt;
  }
  const Peer* peer = verified_peer(node);
  if (peer == nullptr) return std::nullopt;
  return DialInfo{.paths = peer->paths(),
                  .port = peer->endpoint().next_port().port,
                  .credential = peer->credential(),
                  .has_fabric = !info_.provider.empty() && info_.provider == peer->provider(),
                  .needs_fabric = info_.transport == TransportChoice::kFabric ||
                                  peer->transport() == TransportChoice::kFabric};
}

bool Cluster::authenticate(const Token& node, const NodeCredential& credential) {
  admit(node, credential);
  Peer* peer = verified_peer(node);
  return peer != nullptr && peer->authenticate(credential);
}

void Cluster::link_opened(const Token& node, bool is_resumed) {
  log::debug(is_resumed ? "resumed the" : "opened a", " link to node ", node.hex());
  is_resumed ? metrics_.count_reconnection(/*is_link=*/true) : metrics_.count_link();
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
