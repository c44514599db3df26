#include "daemon/cluster/failure_detector.h"

#include <algorithm>

#include "daemon/runtime/log.h"

namespace huddle::daemon {
namespace {

/// Whether the peer's silence counts against it: some group needs it, or has yet to reach it.
bool is_awaited(const Peer& peer) {
  return std::ranges::any_of(peer.routes, [&](const auto& entry) {
    return !peer.reached() || entry.second.group->depends_on(entry.second.from);
  });
}

void sever_routes(const Peer& peer) {
  for (const auto& [token, route] : peer.routes) route.group->link_severed(route.from);
}

/// A message counts as a sign of life only if this node can also connect to its sender.
void note_sign_of_life(Peer& peer) {
  if (peer.reached()) peer.liveness.silence = {};
  peer.note_received();
}

}  // namespace

FailureDetector::FailureDetector(EventLoop& loop, Fabric& fabric, const Timeouts& timeouts,
                                 Peers& peers)
    : loop_(loop),
      fabric_(fabric),
      timeouts_(timeouts),
      peers_(peers),
      tick_(loop, [this] { on_tick(); }),
      interval_(timeouts.heartbeat_interval()),
      next_loss_(loop, [this] { deliver_loss(); }) {}

void FailureDetector::start() {
  if (tick_.when() != kNever) return;
  last_tick_ = loop_.running_time();
  tick_.set_after(interval_);
}

void FailureDetector::on_connecting(const Token& node, Peer& peer) {
  // The peer was reset while its port was being probed, so the probe must start again.
  if (peer.liveness.has_closed) on_close_by(node);
  if (peer.heartbeat_interval() < interval_) {
    interval_ = peer.heartbeat_interval();
    tick_.set(std::min(tick_.when(), Clock::now() + interval_));
  }
}

// Signs of life, and silence.

void FailureDetector::on_message(Peer& peer, const ControlMessage& message) {
  note_sign_of_life(peer);
  peer.liveness.has_closed = false;
  if (std::holds_alternative<Heartbeat>(message)) peer.liveness.has_said_goodbye = false;
  if (std::holds_alternative<Goodbye>(message)) peer.liveness.has_said_goodbye = true;
}

// Frames count as signs of life too, because a congested network may drop just the heartbeats.
void FailureDetector::on_link_received(const Token& node) {
  const auto peer = peers_.find(node);
  if (peer == peers_.end()) return;
  note_sign_of_life(peer->second);
  peer->second.liveness.link_silence = {};
}

Duration FailureDetector::unusual_silence(const Peer& peer) const {
  // Just after each tick, even a healthy peer has been silent for one interval.
  const auto silence = std::max(peer.liveness.silence, peer.liveness.link_silence);
  return silence > 2 * timeouts_.heartbeat_interval() ? silence : Duration();
}

void FailureDetector::on_tick() {
  const std::chrono::milliseconds interval =
      std::exchange(interval_, timeouts_.heartbeat_interval());
  const Time now = loop_.running_time();
  const std::int64_t elapsed_intervals = (now - std::exchange(last_tick_, now)) / interval;
  for (auto it = peers_.begin(); it != peers_.end();) {
    auto& [id, peer] = *it;
    if (peer.routes.empty() && (peer.liveness.is_lost || !peer.reached())) {
      // This cancels a link that is still opening. An open one may still have frames to send.
      if (!fabric_.has_link(id)) fabric_.close_link(id);
      peer.send(Goodbye{});
      it = peers_.erase(it);
      continue;
    }
    ++it;
    if (peer.liveness.is_lost || !peer.is_verified()) continue;
    interval_ = std::min(interval_, peer.heartbeat_interval());
    check(id, peer, interval, elapsed_intervals);
  }
  if (!peers_.empty()) tick_.set_after(interval_);
}

void FailureDetector::check(const Token& node, Peer& peer, std::chrono::milliseconds interval,
                            std::int64_t elapsed_intervals) {
  const bool is_linked = fabric_.has_link(node);
  if (!peer.routes.empty()) {
    peer.send(Heartbeat{});
    // The link's heartbeat is an empty frame that belongs to no group.
    if (is_linked) fabric_.send(node, {});
  }
  const auto lengthened = [&](std::chrono::milliseconds silence) {
    // A peer that has been heard since the last tick is not charged for this tick's lateness.
    return silence.count() == 0 ? interval : silence + elapsed_intervals * interval;
  };
  const bool awaited = is_awaited(peer);
  Liveness& liveness = peer.liveness;
  liveness.silence = awaited ? lengthened(liveness.silence) : std::chrono::milliseconds();
  liveness.link_silence =
      awaited && is_linked ? lengthened(liveness.link_silence) : std::chrono::milliseconds();

  if (liveness.silence >= timeouts_.silence()) {
    give_up_on(node, peer);
  } else if (liveness.link_silence >= timeouts_.link()) {
    give_up_on_link(node, peer);
  }
}

void FailureDetector::give_up_on(const Token& node, Peer& peer) {
  peer.liveness.is_lost = true;
  fabric_.close_link(node);
  sever_routes(peer);
  const std::string address = peer.endpoint().text();
  const std::string wait = in_seconds(peer.liveness.silence.count());
  queue_loss(node,
             peer.reached()
                 ? concat("the daemon at ", address, " has been silent for ", wait)
                 : concat("nothing has answered at ", address, " for ", wait, ". ", kAddressAdvice),
             /*frames_lost=*/true);
}

// Each end of a silent link would blame the other. But a node whose links are all silent, while it
// still gets its peers' control messages, knows that the fault is its own. It must not have those
// peers excluded from a shrink.
void FailureDetector::give_up_on_link(const Token& node, Peer& peer) {
  const std::string wait = in_seconds(peer.liveness.link_silence.count());
  const auto long_enough = timeouts_.link() / 2;
  std::vector<Token> silent;
  bool any_other = false;
  for (const auto& [id, other] : peers_) {
    if (!fabric_.has_link(id) || !is_awaited(other)) continue;
    if (other.liveness.link_silence >= long_enough && other.liveness.silence < long_enough) {
      silent.push_back(id);
    } else {
      any_other = true;
    }
  }
  if (any_other || silent.size() < 2) {
    peer.liveness.link_silence = {};
    fabric_.close_link(node);
    const StatusError reason(HUDDLE_ERROR_DAEMON_LOST, "it has been silent for " + wait);
    return on_link_ended(node, reason, /*orderly=*/false);
  }
  const std::string reason =
      concat("all ", silent.size(), " links of the daemon have been silent for ", wait);
  for (const Token& id : silent) {
    Peer& other = peers_.at(id);
    other.liveness.link_silence = {};
    fabric_.close_link(id);
    sever_routes(other);
    if (Loss* loss = queue_loss(id, reason, /*frames_lost=*/true)) loss->is_of_this_node = true;
  }
}

// Broken connections.

void FailureDetector::on_cannot_connect(const Token& node, std::string reason) {
  peers_.at(node).liveness.is_lost = true;
  queue_loss(node, std::move(reason), /*frames_lost=*/true);
}

void FailureDetector::on_disconnect(const Token& node) {
  Peer& peer = peers_.at(node);
  peer.liveness.is_lost = true;
  const std::string address = peer.endpoint().text();
  queue_loss(node,
             peer.reached()
                 ? concat("the control connection to the daemon at ", address, " broke")
                 : concat("nothing at ", address, " takes a connection. ", kAddressAdvice),
             /*frames_lost=*/false);
}

void FailureDetector::on_link_ended(const Token& node, const StatusError& reason, bool orderly) {
  const auto peer = peers_.find(node);
  if (peer == peers_.end() || !peer->second.is_verified()) return;
  const std::string text =
      concat("the link to the daemon at ", peer->second.endpoint().next_port().text(),
             " broke: ", reason.message);
  log::debug(text);
  sever_routes(peer->second);
  queue_loss(node, text, /*frames_lost=*/!orderly);
}

void FailureDetector::on_close_by(const Token& node) {
  const auto peer = peers_.find(node);
  if (peer == peers_.end()) return;
  peer->second.liveness.has_closed = true;
  if (peer->second.is_verified()) peer->second.probe([this, node] { on_refusal(node); });
}

// A Goodbye may still be unread, so whether this is a death is decided when the loss is delivered.
void FailureDetector::on_refusal(const Token& node) {
  Peer& peer = peers_.at(node);
  peer.liveness.is_lost = peer.liveness.has_refused = true;
  const std::string reason = concat("the daemon at ", peer.endpoint().text(), " has hung up");
  if (Loss* loss = queue_loss(node, reason, /*frames_lost=*/false)) {
    loss->silence_before_death = Clock::now() - peer.heard_until();
  }
}

// Telling the groups.

FailureDetector::Loss* FailureDetector::queue_loss(const Token& node, std::string reason,
                                                   bool frames_lost) {
  const Peer& peer = peers_.at(node);
  if (peer.routes.empty()) return nullptr;
  losses_.push_back({Clock::now() + Timeouts::kLossGrace, node, peer.route_tokens(),
                     std::move(reason), frames_lost});
  next_loss_.set(losses_.front().due);
  return &losses_.back();
}

void FailureDetector::deliver_loss() {
  Loss loss = std::move(losses_.front());
  losses_.pop_front();
  if (!losses_.empty()) next_loss_.set(losses_.front().due);
  const auto found = peers_.find(loss.node);
  if (found == peers_.end()) return;
  const Peer& peer = found->second;
  const bool has_died = peer.liveness.has_refused && !peer.liveness.has_said_goodbye;
  if (has_died && !loss.is_of_this_node) {
    loss.reason = concat("the daemon at ", peer.endpoint().text(), " died");
  }
  for (const RouteToken& token : loss.groups) {
    const auto entry = peer.routes.find(token);
    if (entry == peer.routes.end()) continue;
    const auto [group, from] = entry->second;
    if (has_died && loss.silence_before_death) group->node_died(from, *loss.silence_before_death);
    if (loss.is_of_this_node) {
      group->cut_off(loss.reason);
    } else {
      group->node_lost(from, loss.reason, loss.frames_lost);
    }
  }
}

}  // namespace huddle::daemon
