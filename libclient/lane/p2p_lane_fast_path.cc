// P2pLane's way for a small blocking call in a rank that has nothing else pending. Keeping a
// request would take several times as long as passing the message.
#include "libclient/lane/p2p_lane.h"
#include "libclient/lane/p2p_log.h"

namespace huddle::client {

bool P2pLane::try_fast_path(const P2pArgs& args, std::size_t bytes, Time latest_start) noexcept {
  if (bytes > kMinFragmentBytes || last_peer_ == nullptr) return false;
  if (last_peer_->rank != args.peer) {
    // A peer is made by its first request.
    const std::size_t local_rank = local_rank_of(args.peer);
    if (local_rank == peers_.size() || !peers_[local_rank]) return false;
    last_peer_ = peers_[local_rank].get();
  }
  Peer& peer = *last_peer_;
  if (peer.rank != args.peer || peer.is_closed || !peer.channels.has_room()) return false;

  const auto times = args.is_send ? try_send(peer, args, bytes, latest_start)
                                  : try_receive(peer, args, bytes, latest_start);
  if (!times) return false;
  const std::int64_t posted = queues_.to_shared_clock(times->first);
  record_p2p(*own_, {.id = table_.take_id(),
                     .tag = args.tag,
                     .bytes = bytes,
                     .posted = posted,
                     .ended = queues_.to_shared_clock(times->second),
                     .awaited = posted,
                     .peer = args.peer,
                     .is_send = args.is_send});
  return true;
}

inline const shm::P2pMessage* P2pLane::await_message(Peer& peer, Time& now) {
  if (const shm::P2pMessage* message = peer.channels.peek()) return message;
  shm::EventCount::spin_on(peer.channels.next_stamp(), peer.channels.needs_this_cpu(), now,
                           now + shm::kSpinTime);
  return peer.channels.peek();
}

inline std::optional<std::pair<Time, Time>> P2pLane::try_send(Peer& peer, const P2pArgs& args,
                                                              std::size_t bytes,
                                                              Time latest_start) {
  using Kind = shm::P2pMessage::Kind;
  const auto* data = static_cast<const std::byte*>(args.data);
  const bool is_inline = bytes <= shm::P2pMessage::kInlineBytes;
  shm::Window window;
  if (!is_inline) {
    // With no send pending, the pool has room.
    window = pool_.take(bytes);
    kernels::copy(queues_.segment().windows(queues_.local_rank()) + window.offset, data, bytes);
    window.filled = bytes;
  }
  const std::uint16_t slot = table_.next_slot();
  peer.channels.write(is_inline ? Kind::kInline : Kind::kInWindow, slot,
                      [&](shm::P2pMessage& envelope) {
                        if (is_inline) {
                          kernels::copy(envelope.data.data(), data, bytes);
                        } else {
                          envelope.window = window;
                        }
                        envelope.dtype = static_cast<std::uint8_t>(args.dtype);
                        envelope.tag = args.tag;
                        envelope.count = args.count;
                      });

  const Time start = Clock::now();
  peer.channels.set_sent(queues_.to_shared_clock(start));
  Time now = start;
  const shm::P2pMessage* answer = start < latest_start ? await_message(peer, now) : nullptr;
  if (answer == nullptr || answer->kind != Kind::kAck || answer->send != slot) {
    early_send_ = {window, start};
    return std::nullopt;
  }
  peer.channels.pop();
  if (!is_inline) pool_.give_back(window);
  return std::pair(start, now);
}

inline std::optional<std::pair<Time, Time>> P2pLane::try_receive(Peer& peer, const P2pArgs& args,
                                                                 std::size_t bytes,
                                                                 Time latest_start) {
  using Kind = shm::P2pMessage::Kind;
  const TagQueues::Queues* queued = peer.tags.find(args.tag);
  const Time start = Clock::now();
  if (start >= latest_start || (queued != nullptr && !queued->unexpected.empty()))
    return std::nullopt;
  Time now = start;
  const shm::P2pMessage* envelope = await_message(peer, now);
  if (envelope == nullptr || envelope->tag != args.tag || envelope->count != args.count ||
      envelope->dtype != args.dtype) {
    return std::nullopt;
  }

  const std::byte* from = envelope->data.data();
  if (envelope->kind != Kind::kInline || bytes > envelope->data.size()) {
    const shm::Window window = envelope->window;
    if (envelope->kind != Kind::kInWindow || window.filled != bytes ||
        window.offset + bytes > shm::WindowMemory::kPoolBytes) {
      return std::nullopt;
    }
    from = queues_.segment().windows(peer.local_rank) + window.offset;
  }
  kernels::copy(static_cast<std::byte*>(args.data), from, bytes);
  peer.channels.write(Kind::kAck, envelope->send,
                      [](shm::P2pMessage& answer) { answer.count = 0; });
  peer.channels.pop();
  return std::pair(start, now);
}

}  // namespace huddle::client
