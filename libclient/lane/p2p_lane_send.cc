// The sender's side of P2pLane.
#include <cstring>

#include "libclient/lane/p2p_lane.h"

namespace huddle::client {
namespace {

using shm::P2pMessage;
using shm::WindowMemory;
using Kind = P2pMessage::Kind;

constexpr std::size_t kMaxFragmentBytes = 64 << 10;

}  // namespace

void P2pLane::add_send(Peer& peer, P2pRequest& send) {
  count_request(peer);
  send.lane.send = shm::request_slot(send.id);
  if (early_send_) {
    send.lane.window = early_send_->window;
    send.lane.carrier = send.lane.window.bytes != 0 ? Kind::kInWindow : Kind::kInline;
    return;
  }
  // A copy in another thread may be about to use the channel's last cell.
  if (peer.unannounced.empty() && peer.channels.has_room() &&
      !context_.unlocked_work().is_running()) {
    return announce(peer, send);
  }
  peer.unannounced.push_back(send);
}

void P2pLane::announce(Peer& peer, P2pRequest& send) {
  P2pRequest::InLane& state = send.lane;
  const std::size_t bytes = send.buffer.bytes;
  const auto write_envelope = [&](Kind carrier, const auto& add_data) {
    peer.channels.write(state.carrier = carrier, state.send, [&](P2pMessage& envelope) {
      add_data(envelope);
      envelope.dtype = static_cast<std::uint8_t>(send.dtype);
      envelope.tag = send.tag;
      envelope.count = send.count;
    });
    peer.channels.set_sent(queues_.to_shared_clock(now()));
  };
  if (send.buffer.device) return write_envelope(Kind::kForDaemon, [](P2pMessage&) {});
  if (bytes <= P2pMessage::kInlineBytes) {
    return write_envelope(Kind::kInline, [&](P2pMessage& envelope) {
      std::copy_n(send.buffer.data, bytes, envelope.data.begin());
    });
  }
  if (bytes >= CopyChoice::kMinBytes && !peer.is_blind) {
    const bool takes_one_copy = copy_choice_.takes_one_copy(bytes);
    copy_choice_.count(bytes);
    if (takes_one_copy) {
      return write_envelope(Kind::kAtAddress, [&](P2pMessage& envelope) {
        envelope.address = reinterpret_cast<std::uintptr_t>(send.buffer.data);
      });
    }
  }

  state.window = pool_.take(bytes);
  const std::span<std::byte> first = next_fragment(send);
  writer_.copy(first.data(), send.buffer.data, first.size());
  state.window.filled = first.size();
  copied_ += first.size();
  write_envelope(Kind::kInWindow, [&](P2pMessage& envelope) { envelope.window = state.window; });
  if (!next_fragment(send).empty()) make_ready(peer, send);
}

std::span<std::byte> P2pLane::next_fragment(const P2pRequest& send) const {
  const shm::Window& window = send.lane.window;
  if (window.bytes == 0) return {};
  const std::size_t at =
      window.filled < window.bytes ? window.filled : window.filled % window.bytes;
  // The receiver copies one fragment out while the sender copies the next one in. Each costs a
  // message, so small ones pay only in a small send.
  const std::size_t fragment =
      std::clamp(std::bit_floor(send.buffer.bytes / 4), kMinFragmentBytes, kMaxFragmentBytes);
  const std::size_t room = window.bytes - std::max(at, window.filled - send.lane.drained);
  return {queues_.segment().windows(queues_.local_rank()) + window.offset + at,
          std::min({room, send.buffer.bytes - window.filled, fragment})};
}

void P2pLane::fill(Peer& peer, P2pRequest& send, Lock& lock) {
  shm::Window& window = send.lane.window;
  const std::span<std::byte> to = next_fragment(send);
  copy(send, to.size(), lock,
       [&] { writer_.copy(to.data(), send.buffer.data + window.filled, to.size()); });
  window.filled += to.size();
  peer.channels.write(Kind::kFilled, send.lane.send,
                      [&](P2pMessage& message) { message.window = window; });
  if (next_fragment(send).empty()) peer.ready.pop_front().lane.is_ready = false;
}

void P2pLane::on_answer(Peer& peer, const P2pMessage& answer) {
  P2pRequest* const found = table_.in_slot(answer.send);
  if (found == nullptr || !found->is_send || found->peer != peer.rank ||
      found->route != P2pRequest::Route::kLane) {
    return queues_.request_abort(shm::AbortReason::kLaneCorrupted);
  }
  P2pRequest& send = *found;
  P2pRequest::InLane& state = send.lane;
  if (answer.kind == Kind::kDrained) {
    state.drained = std::min(answer.count, state.window.filled);
    if (!next_fragment(send).empty()) make_ready(peer, send);
    if (std::exchange(state.is_matched, true)) return;
    owner_.on_matched(send);
    if (state.window.bytes != 0) return;
    peer.is_blind |= std::exchange(state.carrier, Kind::kInWindow) == Kind::kAtAddress;
    peer.windowless.push_back(send);
    return assign_windows(peer);
  }

  if (std::exchange(state.is_ready, false)) peer.ready.remove(send);
  if (state.window.bytes != 0) {
    release_window(peer, send);
    assign_windows(peer);
  }
  --peer.requests;
  if (answer.kind != Kind::kAck) return owner_.hand_over(send);
  const Duration copying(static_cast<std::int64_t>(answer.count));
  if (send.buffer.bytes >= CopyChoice::kMinBytes) {
    copy_choice_.record(send.buffer.bytes, state.carrier == Kind::kAtAddress, copying);
  }
  owner_.on_done(send, copying);
}

void P2pLane::assign_windows(Peer& peer) {
  while (!peer.windowless.empty()) {
    P2pRequest& send = peer.windowless.front();
    send.lane.window = pool_.take(send.buffer.bytes);
    if (send.lane.window.bytes == 0) {
      if (std::exchange(peer.is_reserve_taken, true)) return;
      const std::size_t bytes = WindowMemory::reserve_bytes(ranks_.size());
      send.lane.window = {
          static_cast<std::uint32_t>(WindowMemory::kPoolBytes + peer.local_rank * bytes),
          static_cast<std::uint32_t>(bytes)};
    }
    make_ready(peer, peer.windowless.pop_front());
  }
}

void P2pLane::release_window(Peer& peer, P2pRequest& send) {
  const shm::Window window = std::exchange(send.lane.window, {});
  if (window.offset < WindowMemory::kPoolBytes) return pool_.give_back(window);
  peer.is_reserve_taken = false;
}

}  // namespace huddle::client
