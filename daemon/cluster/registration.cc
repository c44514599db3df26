#include "daemon/cluster/registration.h"

#include <algorithm>
#include <utility>

namespace huddle::daemon {

Cluster::Registration::Registration(Cluster& cluster, const shm::Roster& roster, const Token& id,
                                    Account& account, GroupListener& group)
    : cluster_(cluster),
      roster_(roster),
      id_(id),
      account_(account),
      group_(group),
      ends_(roster.nodes.size()),
      report_(cluster.loop_, [this] {
        for (const Node node : std::exchange(new_contacts_, {})) {
          if (ends_[index(node)]) group_.on_new_contact(node);
        }
      }) {
  std::vector<std::pair<Token, Node>> nodes;
  nodes.reserve(roster.nodes.size());
  for (const auto& node : roster.nodes)
    nodes.emplace_back(node->id, static_cast<Node>(nodes.size()));
  std::sort(nodes.begin(), nodes.end());
  by_id_.reserve(nodes.size());
  for (const auto& node : nodes) by_id_.push_back(node.second);
  cluster_.registrations_.push_back(this);
}

Cluster::Registration::~Registration() {
  for (const Node node : contacts_) drop(*ends_[index(node)]);
  std::erase(cluster_.registrations_, this);
}

std::optional<Node> Cluster::Registration::number_of(const Token& id) const {
  const auto found = std::ranges::partition_point(
      by_id_, [&](Node node) { return roster_.info_of(node).id < id; });
  if (found == by_id_.end() || roster_.info_of(*found).id != id) return std::nullopt;
  return *found;
}

const shm::NodeInfo* Cluster::Registration::find(const Token& id) const {
  const std::optional<Node> node = number_of(id);
  return node ? &roster_.info_of(*node) : nullptr;
}

void Cluster::Registration::add_route(const Token& id, Peer& peer) {
  const std::optional<Node> node = number_of(id);
  if (!node) return;
  const shm::NodeInfo& own = cluster_.info_;
  const shm::NodeInfo& info = roster_.info_of(*node);
  const FrameRoute route{id, make_route_token(id_, own.id, id), make_route_token(id_, id, own.id),
                         &peer.clock().timing(), info.network != own.network};
  contacts_.push_back(*node);
  ends_[index(*node)] = std::make_unique<End>(End{route, peer});
  peer.routes[route.incoming] = cluster_.routes_[route.incoming] = {&group_, *node};
  new_contacts_.push_back(*node);
  report_.set(Time());
  cluster_.introduce(peer, info);
}

void Cluster::Registration::remove_route(const Token& id) {
  const std::optional<Node> node = number_of(id);
  if (!node || !ends_[index(*node)]) return;
  drop(*std::exchange(ends_[index(*node)], nullptr));
  std::erase(contacts_, *node);
}

void Cluster::Registration::drop(const End& end) {
  cluster_.routes_.erase(end.route.incoming);
  end.peer.routes.erase(end.route.incoming);
}

Cluster::Registration::End& Cluster::Registration::end_for(Node node) {
  if (!ends_[index(node)]) cluster_.add_peer(roster_.info_of(node).id, account_);
  return *ends_[index(node)];
}

const FrameRoute& Cluster::Registration::route_to(Node node) {
  End& end = end_for(node);
  end.peer.liveness.unused = {};
  return end.route;
}

void Cluster::Registration::send(Node node, const GroupMessage& message, bool may_be_early) {
  End& end = end_for(node);
  end.peer.send(ForGroup{end.route.outgoing, end.route.incoming, message, may_be_early});
}

bool Cluster::Registration::open_link(Node node) {
  const Token& id = route_to(node).node;
  if (cluster_.is_link_open(id)) return true;
  cluster_.interconnect_.ping_link(id);
  return false;
}

bool Cluster::Registration::is_one_way(Node node) const {
  const End* end = ends_[index(node)].get();
  return end != nullptr && end->peer.reached() && end->peer.clock().samples() == 0;
}

bool Cluster::Registration::has_link(Node node) const {
  return cluster_.interconnect_.link_state(roster_.info_of(node).id).stage !=
         LinkState::Stage::kUnused;
}

DeliveryCheck Cluster::Registration::watch_delivery(const std::vector<Node>& nodes,
                                                    Duration longest_silence) {
  std::vector<Sent> owed;
  for (const Node node : nodes) {
    auto& [route, peer] = end_for(node);
    owed.push_back({route.node, route.outgoing, peer.sequence().last_kept()});
    peer.send(Heartbeat{});
    if (has_link(node)) cluster_.interconnect_.ping_link(route.node);
  }
  return [&cluster = cluster_, owed = std::move(owed), longest_silence]() mutable {
    std::erase_if(owed, [&](const Sent& it) { return !cluster.awaits(it, longest_silence); });
    return owed.empty();
  };
}

shm::LinkStatus Cluster::Registration::link_to(Node node) const {
  return ends_[index(node)] ? cluster_.link_to(roster_.info_of(node).id) : shm::LinkStatus();
}

}  // namespace huddle::daemon
