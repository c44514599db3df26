// How the cluster finds that a peer is lost, and tells the groups.
#include <algorithm>

#include "daemon/cluster/cluster.h"
#include "daemon/runtime/log.h"

namespace huddle::daemon {

// Frames count too: on a link that is full, heartbeats may be the ones to get lost.
void Cluster::link_received(const Token& node) {
  const auto peer = peers_.find(node);
  if (peer == peers_.end()) return;
  peer->second.note_received();
  peer->second.link_silence = {};
}

shm::LinkStatus Cluster::link_to(const Token& node) const {
  const Peer& peer = peers_.at(node);
  const Traffic traffic = fabric_.traffic_with(node);
  // A sound peer's silence is a beat long just after each tick.
  const auto silence = std::max(peer.silence, peer.link_silence);
  return {peer.reached(),
          peer.lost,
          fabric_.has_link(node),
          peer.clock().round_trip().count(),
          silence > 2 * timeouts_.heartbeat_interval() ? Duration(silence).count() : 0,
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
    if (peer.is_verified())
      status.peers.push_back({id, peer.host(), peer.endpoint().text(), link_to(id)});
  }
  std::ranges::sort(status.peers, {}, &shm::PeerStatus::address);
}

bool Cluster::is_awaited(const Peer& peer) const {
  return std::any_of(peer.tickets.begin(), peer.tickets.end(), [&](const RouteToken& route_token) {
    const Route& route = routes_.at(route_token);
    return !peer.reached() || route.group->depends_on(route.from);
  });
}

void Cluster::on_tick() {
  const std::chrono::milliseconds elapsed =
      std::exchange(interval_, timeouts_.heartbeat_interval());
  for (auto it = peers_.begin(); it != peers_.end();) {
    auto& [id, peer] = *it;
    if (peer.tickets.empty() && (peer.lost || !peer.reached())) {
      if (!fabric_.has_link(id)) fabric_.close_link(id);
      peer.send(Goodbye{});
      it = peers_.erase(it);
      continue;
    }
    ++it;
    if (peer.lost || !peer.is_verified()) continue;
    interval_ = std::min(interval_, peer.heartbeat_interval());
    watch(id, peer, elapsed);
  }
  if (!peers_.empty()) tick_.set_after(interval_);
}

void Cluster::watch(const Token& node, Peer& peer, std::chrono::milliseconds elapsed) {
  const bool is_linked = fabric_.has_link(node);
  if (!peer.tickets.empty()) {
    peer.send(Heartbeat{});
    // An empty frame, for no group.
    if (is_linked) fabric_.send(node, {});
  }
  const bool awaited = is_awaited(peer);
  peer.silence = awaited ? peer.silence + elapsed : std::chrono::milliseconds();
  peer.link_silence =
      awaited && is_linked ? peer.link_silence + elapsed : std::chrono::milliseconds();

  if (peer.silence >= timeouts_.silence()) {
    give_up_on(node, peer);
  } else if (peer.link_silence >= timeouts_.link()) {
    give_up_on_link(node, peer);
  }
}

void Cluster::give_up_on(const Token& node, Peer& peer) {
  peer.lost = true;
  fabric_.close_link(node);
  sever(peer);
  const std::string place = peer.endpoint().text();
  const std::string wait = in_seconds(peer.silence.count());
  report_loss(node,
              peer.reached()
                  ? concat("the daemon at ", place, " has been silent for ", wait)
                  : concat("nothing has answered at ", place, " for ", wait, ". ", kAddressAdvice),
              /*frames_lost=*/true);
}

// Both ends of a silent link would blame the other. But a node whose links are all silent, while
// it still hears its peers, knows that the fault is its own, and must not have them put out.
void Cluster::give_up_on_link(const Token& node, Peer& peer) {
  const std::string wait = in_seconds(peer.link_silence.count());
  const auto long_enough = timeouts_.link() / 2;
  std::vector<Token> silent;
  bool any_other = false;
  for (const auto& [id, other] : peers_) {
    if (!fabric_.has_link(id) || !is_awaited(other)) continue;
    if (other.link_silence >= long_enough && other.silence < long_enough) {
      silent.push_back(id);
    } else {
      any_other = true;
    }
  }
  if (any_other || silent.size() < 2) {
    peer.link_silence = {};
    fabric_.close_link(node);
    return link_ended(node, StatusError(HUDDLE_ERROR_DAEMON_LOST, "it has been silent for " + wait),
                      false);
  }
  for (const Token& id : silent) {
    Peer& other = peers_.at(id);
    other.link_silence = {};
    fabric_.close_link(id);
    sever(other);
    const std::string reason =
        concat("all ", silent.size(), " links of the daemon have been silent for ", wait);
    if (Loss* loss = report_loss(id, reason, true)) loss->is_of_this_node = true;
  }
}

void Cluster::link_ended(const Token& node, const StatusError& reason, bool orderly) {
  const auto peer = peers_.find(node);
  if (peer == peers_.end() || !peer->second.is_verified()) return;
  const std::string text =
      concat("the link to the daemon at ", peer->second.endpoint().next_port().text(),
             " broke: ", reason.message);
  log::debug(text);
  sever(peer->second);
  report_loss(node, text, !orderly);
}

void Cluster::sever(const Peer& peer) {
  for (const RouteToken& route_token : peer.tickets) {
    const Route& route = routes_.at(route_token);
    route.group->link_severed(route.from);
  }
}

// A daemon has died if its own end has closed a connection with no goodbye, and its port then
// refuses new ones. A refusal alone may be a firewall's, and a close alone a proxy's.
void Cluster::on_close_by(const Token& node) {
  const auto peer = peers_.find(node);
  if (peer == peers_.end()) return;
  peer->second.has_closed = true;
  if (peer->second.is_verified()) peer->second.probe([this, node] { report_refusal(node); });
}

// A goodbye may still be unread, so this is taken for a death only when it is delivered.
void Cluster::report_refusal(const Token& node) {
  Peer& peer = peers_.at(node);
  peer.lost = peer.refuses = true;
  const std::string reason = concat("the daemon at ", peer.endpoint().text(), " has hung up");
  if (Loss* loss = report_loss(node, reason, /*frames_lost=*/false)) {
    loss->silence_before_death = Clock::now() - peer.heard_until();
  }
}

Cluster::Loss* Cluster::report_loss(const Token& node, std::string reason, bool frames_lost) {
  const Peer& peer = peers_.at(node);
  if (peer.tickets.empty()) return nullptr;
  losses_.push_back({Clock::now() + Timeouts::kLossGrace,
                     {peer.tickets.begin(), peer.tickets.end()},
                     std::move(reason),
                     frames_lost,
                     node});
  loss_due_.set(losses_.front().due);
  return &losses_.back();
}

void Cluster::deliver_losses() {
  Loss loss = std::move(losses_.front());
  losses_.pop_front();
  if (!losses_.empty()) loss_due_.set(losses_.front().due);
  const auto peer = peers_.find(loss.node);
  const bool has_died = peer != peers_.end() && peer->second.has_died();
  if (has_died && !loss.is_of_this_node) {
    loss.reason = concat("the daemon at ", peer->second.endpoint().text(), " died");
  }
  for (const RouteToken& route_token : loss.tickets) {
    const auto route = routes_.find(route_token);
    if (route == routes_.end()) continue;
    if (has_died && loss.silence_before_death) {
      route->second.group->node_died(route->second.from, *loss.silence_before_death);
    }
    if (loss.is_of_this_node) {
      route->second.group->cut_off(loss.reason);
    } else {
      route->second.group->node_lost(route->second.from, loss.reason, loss.frames_lost);
    }
  }
}

}  // namespace huddle::daemon
