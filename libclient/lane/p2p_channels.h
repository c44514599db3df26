#pragma once

#include <sched.h>

#include "libclient/call/rank_queues.h"

namespace huddle::client {

/// This rank's ends of the two channels between it and one peer, which may be the rank itself.
class P2pChannels {
 public:
  P2pChannels(RankQueues& queues, std::size_t peer)
      : events_(queues.segment().sleeping_place(peer).events),
        peer_(peer),
        sleepers_(queues.segment().p2p_area(peer).sleepers),
        out_(queues.segment().p2p_channel(queues.local_rank(), peer)),
        in_(queues.segment().p2p_channel(peer, queues.local_rank())) {}

  bool has_room() {
    return written_ - peer_has_read_ < kCells ||
           written_ - (peer_has_read_ = out_.read.load(std::memory_order_acquire)) < kCells;
  }
  /// Needs room. `describe` fills in what the kind of message needs besides these two arguments.
  void write(shm::P2pMessage::Kind kind, std::uint16_t send, const auto& describe) {
    const auto cpu = static_cast<std::uint16_t>(sched_getcpu());
    shm::P2pChannel::Cell& cell = out_.cells[written_ % kCells];
    describe(cell.message);
    cell.message.kind = kind;
    cell.message.send = send;
    cell.message.cpu = cpu;
    cell.stamp.store(++written_, std::memory_order_release);
    wake_peer();
  }

  /// Dates the envelope that has just been written.
  void set_sent(std::int64_t time) {
    out_.cells[(written_ - 1) % kCells].sent.store(time, std::memory_order_relaxed);
  }
  /// The date of the next message, if that is an envelope.
  std::int64_t next_sent() const {
    return in_.cells[read_ % kCells].sent.load(std::memory_order_relaxed);
  }

  /// The next message, or null. It stays in place until `pop`.
  const shm::P2pMessage* peek() {
    const shm::P2pChannel::Cell& cell = in_.cells[read_ % kCells];
    if (cell.stamp.load(std::memory_order_acquire) != read_ + 1) return nullptr;
    peer_cpu_ = cell.message.cpu;
    return &cell.message;
  }
  void pop() {
    in_.read.store(++read_, std::memory_order_release);
    // The peer waits for room only if the ring is full. This rank then reads all of it if it needs
    // anything from the peer that is not there yet.
    if (read_ % (kCells / 2) == 0) wake_peer();
  }

  /// The word that changes when the next message comes.
  shm::WatchedWord next_stamp() const {
    return {&in_.cells[read_ % kCells].stamp, read_ < kCells ? 0 : read_ + 1 - kCells};
  }
  /// Whether the peer may be unable to run until this thread yields.
  bool needs_this_cpu() const { return peer_cpu_ == UINT16_MAX || peer_cpu_ == sched_getcpu(); }
  /// Adds that word, and the one that changes when there is room if it `wants_room`.
  void watch(shm::Watches& watches, bool wants_room) const {
    watches.channels.push_back(next_stamp());
    if (wants_room) watches.channels.push_back({&out_.read, peer_has_read_});
    watches.needs_this_cpu |= needs_this_cpu();
  }

 private:
  static constexpr std::uint64_t kCells = shm::P2pChannel::kCells;

  /// See shm::EventCount for why this needs no fence.
  void wake_peer() {
    std::atomic_signal_fence(std::memory_order_seq_cst);
    if (sleepers_.load(std::memory_order_relaxed) != 0) events_.signal(peer_);
  }

  shm::EventCount& events_;
  const std::size_t peer_;
  const std::atomic<std::uint32_t>& sleepers_;
  shm::P2pChannel& out_;
  shm::P2pChannel& in_;
  std::uint64_t written_ = 0;
  /// As it was when the ring last seemed to be full.
  std::uint64_t peer_has_read_ = 0;
  std::uint64_t read_ = 0;
  /// UINT16_MAX before the first message.
  std::uint16_t peer_cpu_ = UINT16_MAX;
};

}  // namespace huddle::client
