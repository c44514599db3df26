#include "daemon/cluster/peer.h"

#include <openssl/crypto.h>

#include <algorithm>

#include "base/codec.h"
#include "daemon/runtime/timeouts.h"

namespace huddle::daemon {

void Peer::verify_and_connect(const shm::NodeInfo& own, Fabric& fabric,
                              std::function<void()> on_disconnect) {
  const std::vector<shm::NodeInfo> infos = std::exchange(unverified_, {});
  const auto info = std::find_if(infos.begin(), infos.end(),
                                 [](const shm::NodeInfo& it) { return is_genuine(it); });
  if (info == infos.end()) {
    throw StatusError(HUDDLE_ERROR_DAEMON_LOST,
                      "the roster's addresses for it are not its daemon's own");
  }
  const auto address = choose_address(own, *info);
  if (!address) {
    std::string offered;
    for (const std::string& each : info->addresses) offered += (offered.empty() ? "" : ", ") + each;
    throw StatusError(HUDDLE_ERROR_DAEMON_LOST,
                      concat("it has no address that leads away from ", own.host, ", among ",
                             offered, ". ", kAddressAdvice));
  }
  id_ = info->id;
  key_ = info->key;
  host_ = info->host;
  endpoint_ = {*address, info->port};
  heartbeat_interval_ =
      std::max(std::chrono::milliseconds(info->heartbeat_ms), Timeouts::kMinHeartbeatInterval);
  own_credential_ = self_.credential_for(id_);
  channel_ = fabric.connect(endpoint_, std::move(on_disconnect));
  send(Heartbeat{});
  send_unsent();
}

void Peer::send_unsent() {
  for (ControlMessage& message : std::exchange(unsent_, {})) send(std::move(message));
}

void Peer::reset() {
  send(Goodbye{});
  channel_.reset();
  unsent_.clear();
  // What is known about the end of its last connection still holds.
  liveness = {.has_closed = liveness.has_closed, .has_said_goodbye = liveness.has_said_goodbye};
  was_reset_ = true;
}

void Peer::send(ControlMessage message) {
  if (channel_ && (was_heard_ || !std::holds_alternative<ForGroup>(message))) {
    channel_->send(encode(Envelope{.from = self_.id(),
                                   .to = id_,
                                   .credential = own_credential_,
                                   .message = std::move(message)}));
  } else if (channel_ || has_unverified_info()) {
    unsent_.push_back(std::move(message));
  }
}

void Peer::note_received() {
  if (!std::exchange(was_heard_, true)) send_unsent();
}

void Peer::on(const Heartbeat& heartbeat) {
  send(Echo{heartbeat.sent});
  // This node's first heartbeat may have arrived before the peer knew this node, and been dropped.
  if (clock_.samples() == 0) send(Heartbeat{});
}

void Peer::on(const Echo& echo) {
  last_echoed_ = std::clamp(Time(Duration(echo.sent)), last_echoed_, Clock::now());
  const std::size_t before = clock_.samples();
  clock_.add(echo.sent, echo.echoed, Clock::now());
  // A group's first calls are timed too, so the first samples are taken back to back.
  if (clock_.samples() > before && clock_.samples() < PeerClock::kSamples) send(Heartbeat{});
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
