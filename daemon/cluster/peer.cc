#include "daemon/cluster/peer.h"

#include <openssl/crypto.h>

#include <algorithm>

#include "base/codec.h"

namespace huddle::daemon {

void Peer::verify_and_connect(const shm::NodeInfo& own, Interconnect& interconnect,
                              ControlChannel::Events events) {
  const std::vector<shm::NodeInfo> infos = std::exchange(unverified_, {});
  const auto info = std::find_if(infos.begin(), infos.end(),
                                 [](const shm::NodeInfo& it) { return is_genuine(it); });
  if (info == infos.end()) {
    throw StatusError(HUDDLE_ERROR_DAEMON_LOST,
                      "the roster's addresses for it are not its daemon's own");
  }
  std::vector<Path> paths = choose_paths(own, *info);
  if (paths.empty()) {
    std::string offered;
    for (const std::string& each : info->addresses) offered += (offered.empty() ? "" : ", ") + each;
    throw StatusError(HUDDLE_ERROR_DAEMON_LOST,
                      concat("it has no address that leads away from ", own.host, ", among ",
                             offered, ". ", kAddressAdvice));
  }
  id_ = info->id;
  key_ = info->key;
  host_ = info->host;
  endpoint_ = {paths.front().remote, info->port};
  paths_ = std::move(paths);
  spread_ = {own.spread, info->spread};
  transport_ = info->transport;
  provider_ = info->provider;
  own_credential_ = self_.credential_for(id_);
  channel_ = interconnect.connect(endpoints(), std::move(events));
}

void Peer::add_paths(const shm::NodeInfo& own, const shm::NodeInfo& info) {
  if (std::tie(own.spread, info.spread) == std::tie(spread_.first, spread_.second) ||
      info.port != endpoint_.port || !is_genuine(info)) {
    return;
  }
  spread_ = {own.spread, info.spread};
  for (const Path& path : choose_paths(own, info)) {
    if (paths_.size() < Path::kMaxPerLink && std::ranges::count(paths_, path) == 0) {
      paths_.push_back(path);
    }
  }
  channel_->set_endpoints(endpoints());
}

std::vector<Endpoint> Peer::endpoints() const {
  std::vector<Endpoint> all;
  for (const Path& path : paths_) {
    if (std::ranges::count(all, path.remote, &Endpoint::address) == 0) {
      all.push_back({path.remote, endpoint_.port});
    }
  }
  return all;
}

void Peer::reset() {
  send(Goodbye{});
  channel_.reset();
  // What is known about the end of its last connection still holds.
  liveness = {.has_closed = liveness.has_closed, .has_said_goodbye = liveness.has_said_goodbye};
}

void Peer::send(ControlMessage message) {
  const Sequencing place = sequence_.add(message);
  transmit(place, std::move(message));
}

void Peer::transmit(const Sequencing& place, ControlMessage message) {
  if (!is_connected() || (!was_heard_ && std::holds_alternative<ForGroup>(message))) return;
  channel_->send(encode(Envelope{.from = self_.id(),
                                 .to = id_,
                                 .credential = own_credential_,
                                 .place = place,
                                 .message = std::move(message)}));
}

void Peer::resend() {
  last_resend_ = Clock::now();
  for (auto& [place, message] : sequence_.kept()) transmit(place, std::move(message));
}

void Peer::on_connected() {
  resend();
  send(Heartbeat{});
}

bool Peer::receive(const Envelope& envelope) {
  const bool is_next = sequence_.accept(envelope.place);
  if (!std::exchange(was_heard_, true)) resend();
  const bool follows_gap = sequence_.is_gap_before(envelope.place);
  if (const auto* heartbeat = std::get_if<Heartbeat>(&envelope.message)) {
    send(Echo{heartbeat->sent, follows_gap});
    // This node's first heartbeat may have arrived before the peer knew this node, and been
    // dropped.
    if (clock_.samples() == 0) send(Heartbeat{});
  } else if (const auto* echo = std::get_if<Echo>(&envelope.message)) {
    on(*echo, follows_gap);
  }
  return is_next;
}

void Peer::on(const Echo& echo, bool follows_gap) {
  const Time sent{Duration(echo.sent)};
  if (echo.has_gap && sent >= last_resend_) resend();
  if (!follows_gap) last_echoed_ = std::clamp(sent, last_echoed_, Clock::now());
  const std::size_t before = clock_.samples();
  clock_.add(echo.sent, echo.echoed, Clock::now());
  // A group's first calls are timed too, so the first samples are taken back to back.
  if (clock_.samples() > before && clock_.samples() < PeerClock::kSamples) send(Heartbeat{});
}

bool Peer::is_needed() const {
  return std::ranges::any_of(
      routes, [](const auto& entry) { return entry.second.group->depends_on(entry.second.from); });
}

bool Peer::is_known_to_be_reachable() const {
  return std::ranges::any_of(routes,
                             [](const auto& it) { return it.second.group->has_reached_all(); });
}

std::vector<RouteToken> Peer::route_tokens() const {
  std::vector<RouteToken> tokens;
  tokens.reserve(routes.size());
  for (const auto& [token, route] : routes) tokens.push_back(token);
  return tokens;
}

bool Peer::authenticate(const NodeCredential& credential) {
  if (!is_verified()) return false;
  // Ed25519 signatures are deterministic, so there is only one valid credential.
  if (peer_credential_)
    return CRYPTO_memcmp(peer_credential_->data(), credential.data(), credential.size()) == 0;
  if (is_genuine(credential, key_, self_.id())) peer_credential_ = credential;
  return peer_credential_.has_value();
}

}  // namespace huddle::daemon
