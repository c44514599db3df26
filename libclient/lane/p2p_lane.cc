#include "libclient/lane/p2p_lane.h"

#include <algorithm>

namespace huddle::client {

P2pLane::P2pLane(RankContext& context, P2pTable& table, PeerMemory& peer_memory, Owner& owner,
                 bool is_on)
    : context_(context),
      queues_(context.queues()),
      table_(table),
      peer_memory_(peer_memory),
      owner_(owner) {
  if (!queues_.segment().has_p2p_lane()) return;
  own_ = &queues_.segment().p2p_area(queues_.local_rank());
  if (!is_on) queues_.segment().completion_queue().is_lane_off.store(1);
  const shm::Roster& roster = context.roster();
  ranks_ = roster.ranks_on(roster.ranks[static_cast<std::size_t>(context.rank())].node);
  peers_.resize(ranks_.size());
}

bool P2pLane::reaches(std::int32_t peer) {
  if (!is_on_) is_on_ = own_ != nullptr && queues_.completions().is_lane_off.load() == 0;
  const std::vector<shm::RankInfo>& all = context_.roster().ranks;
  return *is_on_ && (peer == shm::kAnySource ||
                     all[static_cast<std::size_t>(peer)].node == all[index(ranks_.front())].node);
}

std::size_t P2pLane::local_rank_of(std::int32_t rank) const {
  return static_cast<std::size_t>(std::ranges::lower_bound(ranks_, shm::Rank{rank}) -
                                  ranks_.begin());
}

P2pLane::Peer& P2pLane::peer_at(std::size_t local_rank) {
  std::unique_ptr<Peer>& peer = peers_[local_rank];
  if (peer) return *peer;
  peer = std::make_unique<Peer>(queues_, local_rank, static_cast<std::int32_t>(ranks_[local_rank]));
  known_peers_.push_back(peer.get());
  for (std::atomic<std::uint64_t>& place : queues_.segment().p2p_writers(local_rank)) {
    std::uint64_t none = 0;
    if (place.load() == 0 && place.compare_exchange_strong(none, queues_.local_rank() + 1)) break;
  }
  return *peer;
}

void P2pLane::meet_new_writers() {
  for (const auto writers = queues_.segment().p2p_writers(queues_.local_rank());
       writers_met_ < writers.size(); ++writers_met_) {
    const std::uint64_t writer = writers[writers_met_].load() - 1;
    if (writer >= writers.size()) break;
    peer_at(writer);
  }
}

void P2pLane::count_request(Peer& peer) {
  ++peer.requests;
  if (!std::exchange(peer.is_busy, true)) busy_peers_.push_back(&peer);
}

void P2pLane::make_ready(Peer& peer, P2pRequest& request) {
  if (!std::exchange(request.lane.is_ready, true)) peer.ready.push_back(request);
}

void P2pLane::add(P2pRequest& request) {
  request.is_send ? add_send(peer_of(request.peer), request) : add_receive(request);
  request.posted_at = early_send_ ? early_send_->posted_at : now();
  early_send_.reset();
  publish_work();
}

bool P2pLane::step(Lock& lock) {
  if (!is_busy()) return false;
  copied_ = 0;
  bool worked = false;
  // Another thread may add peers during a copy, so these loops use indices.
  const bool polls_all = any_source_receives_ != 0;
  if (polls_all) meet_new_writers();
  const std::size_t count = polls_all ? known_peers_.size() : busy_peers_.size();
  const std::size_t first = count <= 1 ? 0 : turn_++ % count;
  for (std::size_t i = first; i < first + count; ++i) {
    const std::size_t place = i < count ? i : i - count;
    Peer& peer = *(polls_all ? known_peers_ : busy_peers_)[place];
    if (!peer.is_closed) worked |= poll(peer, lock);
  }
  std::erase_if(busy_peers_, [](Peer* peer) { return !(peer->is_busy = peer->requests != 0); });
  publish_work();
  return worked;
}

bool P2pLane::poll(Peer& peer, Lock& lock) {
  bool worked = false;
  for (std::size_t turns = 0; turns < 4 * shm::P2pChannel::kCells; ++turns) {
    // Messages are read even if there is no room to answer, or two full channels would deadlock.
    if (!peer.ready.empty() && copied_ < kStepBytes && peer.channels.has_room()) {
      P2pRequest& request = peer.ready.front();
      request.is_send ? fill(peer, request, lock) : drain(peer, request, lock);
    } else if (!peer.unannounced.empty() && copied_ < kStepBytes && peer.channels.has_room()) {
      announce(peer, peer.unannounced.pop_front());
    } else if (const shm::P2pMessage* message = peer.requests != 0 || any_source_receives_ != 0
                                                    ? peer.channels.peek()
                                                    : nullptr) {
      on_message(peer, *message);
      peer.channels.pop();
    } else {
      break;
    }
    worked = true;
  }
  return worked;
}

void P2pLane::on_message(Peer& peer, const shm::P2pMessage& message) {
  using Kind = shm::P2pMessage::Kind;
  if (message.kind < Kind::kFilled) return on_envelope(peer, message);
  if (message.kind == Kind::kFilled) return on_filled(peer, message);
  on_answer(peer, message);
}

void P2pLane::publish_work() {
  has_work_ = std::ranges::any_of(busy_peers_, [](Peer* peer) {
    return (!peer->ready.empty() || !peer->unannounced.empty()) && peer->channels.has_room();
  });
  own_->has_work.store(has_work_ ? 1 : 0, std::memory_order_relaxed);
  own_->polled.store(queues_.to_shared_clock(now()), std::memory_order_relaxed);
}

void P2pLane::watch(shm::Watches& watches) {
  const auto watch_peer = [&](const Peer& peer) {
    if (peer.is_closed) return;
    peer.channels.watch(watches, !peer.ready.empty() || !peer.unannounced.empty());
  };
  if (any_source_receives_ != 0) {
    for (const Peer* peer : known_peers_) watch_peer(*peer);
    const auto writers = queues_.segment().p2p_writers(queues_.local_rank());
    if (writers_met_ < writers.size()) {
      watches.channels.push_back({&writers[writers_met_], 0});
      watches.needs_this_cpu |= known_peers_.empty();
    }
    return;
  }
  for (const Peer* peer : busy_peers_) {
    if (peer->requests != 0) watch_peer(*peer);
  }
}

void P2pLane::close(std::int32_t rank) {
  const auto close_peer = [this](Peer& peer) {
    if (std::exchange(peer.is_closed, true)) return;
    for (; const shm::P2pMessage* message = peer.channels.peek(); peer.channels.pop()) {
      if (message->kind == shm::P2pMessage::Kind::kAck) on_answer(peer, *message);
    }
    peer.ready = peer.unannounced = peer.windowless = {};
    table_.for_each([&](P2pRequest& request) {
      if (request.is_send && request.peer == peer.rank) release_window(peer, request);
    });
    peer.tags.clear();
    peer.inflows.clear();
    peer.requests = 0;
    std::erase(busy_peers_, &peer);
  };
  if (rank != shm::kAnySource) {
    close_peer(peer_of(rank));
  } else {
    while (!busy_peers_.empty()) close_peer(*busy_peers_.back());
    any_source_.clear();
    any_source_receives_ = 0;
  }
  if (own_ != nullptr) publish_work();
}

}  // namespace huddle::client
