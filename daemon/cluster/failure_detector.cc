#include "daemon/cluster/failure_detector.h"

#include <algorithm>

#include "daemon/runtime/log.h"

namespace huddle::daemon {
namespace {

using std::chrono::milliseconds;
using Stage = LinkState::Stage;

}  // namespace

FailureDetector::FailureDetector(EventLoop& loop, Interconnect& interconnect,
                                 const Timeouts& timeouts, Peers& peers,
                                 std::function<void(const Token&)> forget)
    : loop_(loop),
      interconnect_(interconnect),
      timeouts_(timeouts),
      peers_(peers),
      forget_(std::move(forget)),
      tick_(loop, [this] { on_tick(); }),
      next_loss_(loop, [this] { deliver_loss(); }) {}

void FailureDetector::start() {
  if (tick_.when() != kNever) return;
  last_tick_ = loop_.running_time();
  tick_.set_after(interval());
}

void FailureDetector::on_connecting(const Token& node, const Peer& peer) {
  // The peer was reset while its port was being probed, so the probe must start again.
  if (peer.liveness.has_closed) on_close_by(node);
}

// Signs of life, and silence.

void FailureDetector::on_message(Peer& peer, const ControlMessage& message) {
  Liveness& liveness = peer.liveness;
  liveness.has_closed = liveness.has_hung_up_on_link = false;
  // Only an echo shows that messages pass in both directions.
  if (std::holds_alternative<Echo>(message)) liveness.control_silence = {};
  if (const auto* heartbeat = std::get_if<Heartbeat>(&message)) {
    liveness.has_said_goodbye = false;
    if (heartbeat->is_needed) liveness.unwanted = {};
  }
  if (std::holds_alternative<Goodbye>(message)) liveness.has_said_goodbye = true;
}

void FailureDetector::on_link_received(const Token& node) {
  const auto peer = peers_.find(node);
  if (peer == peers_.end()) return;
  peer->second.liveness.link_silence = {};
  peer->second.liveness.link_fault.clear();
  peer->second.liveness.has_hung_up_on_link = false;
}

Duration FailureDetector::unusual_silence(const Peer& peer) const {
  // Just after each tick, even a healthy peer has been silent for one interval.
  const milliseconds silence = peer.liveness.silence();
  return silence > 2 * interval() ? silence : Duration();
}

bool FailureDetector::is_owed(const Token& node, const Peer& peer) const {
  return peer.sequence().last_kept() != 0 || interconnect_.link_state(node).has_unacknowledged;
}

void FailureDetector::count_idleness(const Token& node, Peer& peer, milliseconds elapsed) const {
  Liveness& liveness = peer.liveness;
  liveness.unused += elapsed;
  liveness.unwanted += elapsed;
  if (liveness.unused < timeouts_.idle() / 2) return;
  const auto is_kept = [&](const auto& route) {
    return route.second.group->keeps(route.second.from, Clock::now() - timeouts_.idle() / 4);
  };
  // A silent peer may lack acknowledgements, and a new link would take its frames a second time.
  const bool is_unsettled = is_owed(node, peer) || unusual_silence(peer) != Duration();
  if ((is_unsettled && !liveness.is_lost) || std::ranges::any_of(peer.routes, is_kept)) {
    liveness.unused = {};
  }
}

bool FailureDetector::is_to_be_forgotten(const Token& node, const Peer& peer) const {
  const Liveness& liveness = peer.liveness;
  if (liveness.unused >= timeouts_.idle() && liveness.unwanted >= timeouts_.idle() / 2) return true;
  return peer.routes.empty() &&
         (liveness.is_lost || !peer.reached() || liveness.silence() >= timeouts_.peer ||
          (liveness.has_said_goodbye && !is_owed(node, peer)));
}

void FailureDetector::on_tick() {
  const Time now = loop_.running_time();
  const auto elapsed = std::chrono::round<milliseconds>(now - std::exchange(last_tick_, now));
  for (auto it = peers_.begin(); it != peers_.end();) {
    auto& [id, peer] = *it++;
    count_idleness(id, peer, elapsed);
    if (is_to_be_forgotten(id, peer)) {
      forget_(Token(id));
    } else if (!peer.liveness.is_lost && peer.is_verified()) {
      ping(id, peer, elapsed);
    }
  }
  for (auto& [id, peer] : peers_) {
    if (peer.liveness.is_lost || !peer.is_verified()) continue;
    report_suspicion(id, peer);
    if (unusual_silence(peer) == Duration()) continue;
    // This is no proof of a death, because a Goodbye may have been lost on the path that is down.
    if (peer.liveness.has_hung_up_on_link && !peer.liveness.is_only_link_silent()) {
      on_cannot_connect(id, concat("the daemon at ", peer.endpoint().text(), " has hung up"));
    } else {
      ask_groups(id, peer);
    }
  }
  if (peers_.empty()) return;
  // The peers must have time to answer, which a tick that has come late would not leave them.
  tick_.set_after(std::max<Duration>(Timeouts::until_next_beat(interval()), interval() * 3 / 4));
}

// With more neighbours, a node is watched by more, so each may watch less closely.
milliseconds FailureDetector::interval() const {
  constexpr std::size_t kFewPeers = 6;
  return timeouts_.heartbeat_interval() * (peers_.size() > kFewPeers ? 2 : 1);
}

void FailureDetector::ping(const Token& node, Peer& peer, milliseconds elapsed) {
  const LinkState link = interconnect_.link_state(node);
  const bool is_needed = peer.liveness.unused < timeouts_.idle();
  const bool is_pinged = !peer.routes.empty() || !peer.is_connected() || is_owed(node, peer);
  const bool is_link_pinged = is_pinged && link.stage != Stage::kUnused;
  if (is_pinged) peer.send(Heartbeat{.is_needed = is_needed});
  if (is_link_pinged) interconnect_.ping_link(node);

  const auto lengthen = [&](milliseconds& silence, bool counts) {
    // A peer that has been heard since the last tick is not charged for this tick's lateness.
    const milliseconds more = silence.count() == 0 ? interval() : elapsed;
    silence = counts ? silence + more : milliseconds();
  };
  Liveness& liveness = peer.liveness;
  // A link gets little time to open at all, so that time must not run during a blip.
  const bool is_in_touch = liveness.control_silence <= interval();
  lengthen(liveness.control_silence, is_pinged);
  lengthen(liveness.first_answer_awaited,
           is_pinged && peer.reached() && peer.clock().samples() == 0);
  lengthen(liveness.link_silence, is_link_pinged && (link.stage != Stage::kOpening || is_in_touch));
}

void FailureDetector::report_suspicion(const Token& node, Peer& peer) const {
  const milliseconds silence = peer.liveness.silence();
  if (!peer.liveness.is_suspected && silence >= timeouts_.suspicion() && peer.is_needed()) {
    peer.liveness.is_suspected = true;
    log::warn("node ", plain(peer.host()), " is silent: ", describe_silence(node, peer));
  } else if (peer.liveness.is_suspected && silence < timeouts_.suspicion()) {
    peer.liveness.is_suspected = false;
    log::info("node ", plain(peer.host()), " answers again, at ", peer.endpoint().text());
  }
}

std::string FailureDetector::describe_silence(const Token& node, const Peer& peer) const {
  const Liveness& liveness = peer.liveness;
  const std::string address = peer.endpoint().text();
  const std::string wait = in_seconds(liveness.silence().count() / 100 * 100);
  if (!peer.reached() && !peer.is_known_to_be_reachable()) {
    return concat("nothing has answered at ", address, " for ", wait, ". ", kAddressAdvice);
  }
  if (!liveness.is_only_link_silent()) {
    return concat("the daemon at ", address, " has been silent for ", wait);
  }
  const bool has_opened = interconnect_.link_state(node).stage != Stage::kOpening;
  return concat("the link to the daemon at ", peer.endpoint().next_port().text(),
                has_opened ? " has been silent for " : " has not opened in ", wait,
                liveness.link_fault.empty() ? "" : ": ", liveness.link_fault);
}

// Each end of a silent link would blame the other. But a node whose links are all silent, while its
// peers still answer control messages, knows that the fault is its own. It must not have those
// peers excluded from a shrink.
bool FailureDetector::are_all_links_silent(milliseconds length) const {
  std::size_t silent = 0;
  for (const auto& [id, peer] : peers_) {
    if (interconnect_.link_state(id).stage == Stage::kUnused || !peer.is_needed()) continue;
    if (peer.liveness.link_silence < length / 2 || !peer.liveness.is_only_link_silent()) {
      return false;
    }
    ++silent;
  }
  return silent >= 2;
}

void FailureDetector::ask_groups(const Token& node, const Peer& peer) {
  const Liveness& liveness = peer.liveness;
  // A peer that others have reached may have been first called during a blip.
  const bool may_be_blip =
      peer.is_known_to_be_reachable() && liveness.first_answer_awaited < timeouts_.first_contact();
  const bool has_ever_answered = liveness.is_only_link_silent()
                                     ? interconnect_.link_state(node).stage != Stage::kOpening
                                     : peer.clock().samples() != 0 || may_be_blip;
  const Silence silence{liveness.silence(),
                        has_ever_answered ? Duration::max() : Duration(timeouts_.first_contact())};
  Loss loss{node};
  for (const auto& [token, route] : peer.routes) {
    if (route.group->gives_up_on(route.from, silence)) loss.groups.push_back(token);
  }
  if (loss.groups.empty()) return;
  loss.is_of_this_node = liveness.is_only_link_silent() && are_all_links_silent(liveness.silence());
  loss.reason = loss.is_of_this_node ? "all links of the daemon have been silent for " +
                                           in_seconds(liveness.silence().count() / 100 * 100)
                                     : describe_silence(node, peer);
  queue(std::move(loss));
}

// Connections that end.

void FailureDetector::on_unreachable(const Token& node) {
  Peer& peer = peers_.at(node);
  const auto give_up =
      [this, node, reason = concat("nothing at ", peer.endpoint().text(), " takes a connection")](
          std::string_view advice) { on_cannot_connect(node, concat(reason, advice)); };
  if (!peer.is_known_to_be_reachable()) return give_up(concat(". ", kAddressAdvice));
  // This may be a blip, which is waited out like any other silence.
  peer.probe([give_up] { give_up(""); });
}

void FailureDetector::on_cannot_connect(const Token& node, std::string reason) {
  Peer& peer = peers_.at(node);
  peer.liveness.is_lost = true;
  queue({node, peer.route_tokens(), std::move(reason)});
}

void FailureDetector::on_link_down(const Token& node, const StatusError& reason) {
  const auto found = peers_.find(node);
  if (found == peers_.end()) return interconnect_.close_link(node);
  Peer& peer = found->second;
  if (peer.routes.empty() && !interconnect_.link_state(node).has_unacknowledged) {
    return interconnect_.close_link(node);
  }
  const bool is_news = std::exchange(peer.liveness.link_fault, reason.message).empty();
  if (!is_news || !peer.is_verified()) return;
  const std::string text = concat("the link to the daemon at ", peer.endpoint().next_port().text(),
                                  " broke: ", reason.message);
  log::debug(text);
  // The groups may have been waiting for the last frames of the lost peer.
  if (peer.liveness.is_lost) queue({node, peer.route_tokens(), text});
}

void FailureDetector::on_link_hung_up(const Token& node) {
  const auto peer = peers_.find(node);
  if (peer != peers_.end()) peer->second.liveness.has_hung_up_on_link = true;
}

void FailureDetector::on_close_by(const Token& node) {
  const auto found = peers_.find(node);
  if (found == peers_.end()) return;
  Peer& peer = found->second;
  peer.liveness.has_closed = true;
  if (!peer.is_verified()) return;
  peer.probe([this, node] { on_refusal(node); });
  // There is no refusal if the peer's address has gone with it, as a container's does.
  queue({.node = node,
         .reason = concat("the daemon at ", peer.endpoint().text(), " has hung up"),
         .is_by_close = true},
        Timeouts::kCloseGrace);
}

// A Goodbye may still be unread, so whether this is a death is decided when the loss is delivered.
void FailureDetector::on_refusal(const Token& node) {
  Peer& peer = peers_.at(node);
  peer.liveness.is_lost = peer.liveness.has_refused = true;
  queue({.node = node,
         .groups = peer.route_tokens(),
         .reason = concat("the daemon at ", peer.endpoint().text(), " has hung up"),
         .silence_before_death = Clock::now() - peer.heard_until()});
}

// Telling the groups.

void FailureDetector::queue(Loss loss, Duration grace) {
  losses_.emplace(Clock::now() + grace, std::move(loss));
  next_loss_.set(losses_.begin()->first);
}

void FailureDetector::deliver_loss() {
  Loss loss = std::move(losses_.extract(losses_.begin()).mapped());
  if (!losses_.empty()) next_loss_.set(losses_.begin()->first);
  const auto found = peers_.find(loss.node);
  if (found == peers_.end()) return;
  Peer& peer = found->second;
  Liveness& liveness = peer.liveness;
  if (loss.is_by_close) {
    if (!liveness.has_closed || liveness.has_said_goodbye || liveness.is_lost) return;
    liveness.is_lost = true;
    loss.groups = peer.route_tokens();
  }
  const bool has_died = liveness.has_refused && !liveness.has_said_goodbye;
  if (has_died && !loss.is_of_this_node) {
    loss.reason = concat("the daemon at ", peer.endpoint().text(), " died");
  }
  const Stage link = interconnect_.link_state(loss.node).stage;
  const bool may_lack_frames =
      !liveness.is_lost || link == Stage::kBroken || link == Stage::kOpening;
  for (const RouteToken& token : loss.groups) {
    const auto entry = peer.routes.find(token);
    if (entry == peer.routes.end()) continue;
    const auto [group, from] = entry->second;
    if (has_died && loss.silence_before_death) group->node_died(from, *loss.silence_before_death);
    if (loss.is_of_this_node) {
      group->cut_off(loss.reason);
    } else {
      group->node_lost(from, loss.reason, may_lack_frames);
    }
  }
}

}  // namespace huddle::daemon
