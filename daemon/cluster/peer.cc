#include "daemon/cluster/peer.h"

#include <openssl/crypto.h>

#include <algorithm>

#include "base/codec.h"
#include "daemon/runtime/timeouts.h"

namespace huddle::daemon {

void Peer::get_to_know(const shm::NodeInfo& own, Fabric& fabric, std::function<void()> on_hang_up) {
  const std::vector<shm::NodeInfo> cards = std::exchange(cards_, {});
  const auto card = std::find_if(cards.begin(), cards.end(),
                                 [](const shm::NodeInfo& it) { return is_genuine(it); });
  if (card == cards.end()) {
    throw StatusError(HUDDLE_ERROR_DAEMON_LOST,
                      "the roster's addresses for it are not its daemon's own");
  }
  const auto address = choose_address(own, *card);
  if (!address) {
    std::string offered;
    for (const std::string& each : card->addresses) offered += (offered.empty() ? "" : ", ") + each;
    throw StatusError(HUDDLE_ERROR_DAEMON_LOST,
                      concat("it has no address that leads away from ", own.host, ", among ",
                             offered, ". ", kAddressAdvice));
  }
  id_ = card->id;
  key_ = card->key;
  host_ = card->host;
  endpoint_ = {*address, card->port};
  wanted_beat_ =
      std::max(std::chrono::milliseconds(card->heartbeat_ms), Timeouts::kMinHeartbeatInterval);
  own_pass_ = self_.credential_for(id_);
  line_ = fabric.connect(endpoint_, std::move(on_hang_up));
  send(Heartbeat{});
  send_unsent();
}

void Peer::send_unsent() {
  for (ControlMessage& message : std::exchange(unsent_, {})) send(std::move(message));
}

void Peer::forget() {
  send(Goodbye{});
  line_.reset();
  unsent_.clear();
  silence = link_silence = {};
  lost = refuses = false;
  was_forgotten_ = true;
}

void Peer::send(ControlMessage message) {
  if (line_ && (was_heard_ || !std::holds_alternative<ForGroup>(message))) {
    line_->send(encode(
        Envelope{.from = self_.id(), .to = id_, .pass = own_pass_, .message = std::move(message)}));
  } else if (line_ || has_cards()) {
    unsent_.push_back(std::move(message));
  }
}

void Peer::hear() {
  if (reached()) silence = {};
  if (!std::exchange(was_heard_, true)) send_unsent();
}

void Peer::on(const Heartbeat& heartbeat) {
  has_said_goodbye = false;
  send(Echo{heartbeat.sent});
  // This node's first may have come before the peer knew of it.
  if (clock_.samples() == 0) send(Heartbeat{});
}

void Peer::on(const Echo& echo) {
  last_echoed_ = std::clamp(Time(Duration(echo.sent)), last_echoed_, Clock::now());
  const std::size_t before = clock_.samples();
  clock_.add(echo.sent, echo.echoed, Clock::now());
  // The first calls are timed too, so the first samples are taken at once.
  if (clock_.samples() > before && clock_.samples() < PeerClock::kSamples) send(Heartbeat{});
}

bool Peer::vouches_for(const NodeCredential& pass) {
  if (!is_known()) return false;
  // Ed25519 signs alike every time, so there is only one right pass.
  if (its_pass_) return CRYPTO_memcmp(its_pass_->data(), pass.data(), pass.size()) == 0;
  if (is_genuine(pass, key_, self_.id())) its_pass_ = pass;
  return its_pass_.has_value();
}

}  // namespace huddle::daemon
