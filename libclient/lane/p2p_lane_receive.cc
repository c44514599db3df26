// The receiver's side of P2pLane.
#include "libclient/lane/output.h"
#include "libclient/lane/p2p_lane.h"

namespace huddle::client {
namespace {

using shm::P2pMessage;
using Kind = P2pMessage::Kind;

/// The most that is copied out of a window before the sender hears of the room.
constexpr std::size_t kMaxDrainBytes = 64 << 10;

bool is_older(const RequestList* one, const RequestList* other) {
  return one != nullptr && !one->empty() &&
         (other == nullptr || other->empty() || one->front().id < other->front().id);
}

}  // namespace

void P2pLane::add_receive(P2pRequest& receive) {
  // Of the unexpected envelopes that fit, the one that was sent first.
  Peer* source = nullptr;
  std::list<TagQueues::Envelope>* unexpected = nullptr;
  const auto look_at = [&](Peer& peer) {
    TagQueues::Queues* queues = peer.tags.find(receive.tag);
    if (queues == nullptr || queues->unexpected.empty()) return;
    if (source != nullptr && unexpected->front().sent <= queues->unexpected.front().sent) return;
    source = &peer;
    unexpected = &queues->unexpected;
  };

  if (receive.peer != shm::kAnySource) {
    Peer& peer = peer_of(receive.peer);
    look_at(peer);
    if (source == nullptr) peer.tags.of(receive.tag).posted.push_back(receive);
    count_request(peer);
  } else {
    collect_envelopes();
    for (Peer* peer : known_peers_) look_at(*peer);
    if (source == nullptr) {
      any_source_.of(receive.tag).posted.push_back(receive);
      ++any_source_receives_;
      return;
    }
    if (!owner_.claim(receive)) return;
    count_request(*source);
  }
  if (source == nullptr) return;
  match(*source, receive, unexpected->front().message);
  unexpected->pop_front();
}

void P2pLane::collect_envelopes() {
  meet_new_writers();
  for (Peer* known : known_peers_) {
    Peer& peer = *known;
    for (std::size_t left = shm::P2pChannel::kCells; left != 0 && !peer.is_closed; --left) {
      const P2pMessage* message = peer.channels.peek();
      if (message == nullptr || message->kind >= Kind::kFilled) break;
      on_envelope(peer, *message);
      peer.channels.pop();
    }
  }
}

void P2pLane::forget_any_source(P2pRequest& receive) {
  any_source_.of(receive.tag).posted.remove(receive);
  --any_source_receives_;
}

void P2pLane::on_envelope(Peer& peer, const P2pMessage& envelope) {
  // An earlier send in the same slot may have been handed over while it was filling its window.
  if (!peer.inflows.empty()) peer.inflows.erase(envelope.send);

  TagQueues::Queues& queues = peer.tags.of(envelope.tag);
  TagQueues::Queues* any = any_source_receives_ != 0 ? any_source_.find(envelope.tag) : nullptr;
  while (any != nullptr && is_older(&any->posted, &queues.posted)) {
    P2pRequest& receive = any->posted.pop_front();
    --any_source_receives_;
    if (!owner_.claim(receive)) continue;
    count_request(peer);
    return match(peer, receive, envelope);
  }
  if (!queues.posted.empty()) return match(peer, queues.posted.pop_front(), envelope);
  queues.unexpected.push_back({peer.channels.next_sent(), envelope});
}

void P2pLane::match(Peer& peer, P2pRequest& receive, const P2pMessage& envelope) {
  P2pRequest::InLane& state = receive.lane;
  const std::size_t bytes = receive.buffer.bytes;
  receive.peer = peer.rank;
  state.is_matched = true;
  state.matched_at = now();
  state.send = envelope.send;
  state.carrier = envelope.kind;
  make_ready(peer, receive);
  if (receive.buffer.device || envelope.count != receive.count || envelope.dtype != receive.dtype) {
    state.carrier = Kind::kForDaemon;
  } else if (state.carrier == Kind::kInline) {
    state.drained = std::min(bytes, envelope.data.size());
    std::copy_n(envelope.data.begin(), state.drained, receive.buffer.data);
  } else if (state.carrier == Kind::kAtAddress) {
    state.address = envelope.address;
    owner_.on_matched(receive);
  } else if (state.carrier == Kind::kInWindow) {
    state.window = envelope.window;
    if (state.window.filled == bytes) return;
    // More may have been filled while the envelope was unexpected.
    Inflow& inflow = peer.inflows.try_emplace(state.send, Inflow{state.window}).first->second;
    inflow.receive = &receive;
    state.window = inflow.window;
    state.owes_answer = state.window.bytes == 0;
    owner_.on_matched(receive);
  }
}

void P2pLane::on_filled(Peer& peer, const P2pMessage& message) {
  Inflow& inflow = peer.inflows[message.send];
  inflow.window = message.window;
  if (inflow.receive == nullptr) return;
  inflow.receive->lane.window = inflow.window;
  make_ready(peer, *inflow.receive);
}

void P2pLane::drain(Peer& peer, P2pRequest& receive, Lock& lock) {
  P2pRequest::InLane& state = receive.lane;
  if (state.carrier == Kind::kAtAddress) read_from_sender(peer, receive, lock);
  if (state.carrier == Kind::kInWindow) copy_from_window(peer, receive, lock);

  const bool is_done = state.carrier != Kind::kForDaemon && state.drained == receive.buffer.bytes;
  if (!is_done && state.carrier != Kind::kForDaemon) {
    if (std::exchange(state.owes_answer, false)) {
      peer.channels.write(Kind::kDrained, state.send,
                          [&](P2pMessage& answer) { answer.count = state.drained; });
    }
    if (state.carrier != Kind::kAtAddress && state.drained >= state.window.filled) {
      peer.ready.pop_front().lane.is_ready = false;
    }
    return;
  }

  // Transfers from one peer take turns, so the time that this one spent in their queue is left out.
  const Duration copying = now() - std::max(state.matched_at, peer.last_received);
  peer.last_received = now();
  peer.channels.write(is_done ? Kind::kAck : Kind::kHandOver, state.send, [&](P2pMessage& answer) {
    answer.count = static_cast<std::uint64_t>(copying.count());
  });
  if (!peer.inflows.empty()) peer.inflows.erase(state.send);
  peer.ready.pop_front().lane.is_ready = false;
  --peer.requests;
  is_done ? owner_.on_done(receive, copying) : owner_.hand_over(receive);
}

void P2pLane::read_from_sender(Peer& peer, P2pRequest& receive, Lock& lock) {
  P2pRequest::InLane& state = receive.lane;
  const std::span to(receive.buffer.data + state.drained,
                     std::min(PeerMemory::kMaxReadBytes, receive.buffer.bytes - state.drained));
  bool has_read = peer_memory_.can_read(peer.local_rank);
  if (has_read) {
    copy(receive, to.size(), lock, [&] {
      has_read = peer_memory_.read(peer.local_rank, state.address + state.drained, to,
                                   queues_.completions().group_failed);
    });
  }
  if (has_read) {
    state.drained += to.size();
    return;
  }
  // Start again through a window. If the sender has failed, this receive will hear of it.
  state.carrier = Kind::kInWindow;
  state.drained = 0;
  state.owes_answer = true;
  peer.inflows[state.send] = {{}, &receive};
}

void P2pLane::copy_from_window(Peer& peer, P2pRequest& receive, Lock& lock) {
  P2pRequest::InLane& state = receive.lane;
  shm::Window& window = state.window;
  if (!check(window, receive.buffer.bytes)) window = {};
  if (state.drained >= window.filled) return;

  const std::size_t at =
      state.drained < window.bytes ? state.drained : state.drained % window.bytes;
  const std::size_t bytes =
      std::min({window.filled - state.drained, window.bytes - at, kMaxDrainBytes});
  const std::byte* from = queues_.segment().windows(peer.local_rank) + window.offset + at;
  copy(receive, bytes, lock, [&] {
    write_output({receive.buffer.data + state.drained, bytes}, from, receive.buffer.bytes);
  });
  // The sender needs the room unless the rest of the data fits in what it knows of.
  state.owes_answer = state.drained + window.bytes < receive.buffer.bytes;
  state.drained += bytes;
}

bool P2pLane::check(const shm::Window& window, std::uint64_t bytes) {
  const bool is_valid =
      std::size_t{window.offset} + window.bytes <= shm::WindowMemory::bytes(ranks_.size()) &&
      window.filled <= (window.bytes != 0 ? bytes : 0);
  if (!is_valid) queues_.request_abort(shm::AbortReason::kLaneCorrupted);
  return is_valid;
}

}  // namespace huddle::client
