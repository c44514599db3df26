#pragma once

#include <memory>
#include <unordered_map>
#include <vector>

#include "libclient/call/rank_context.h"
#include "libclient/lane/copy_choice.h"
#include "libclient/lane/p2p_channels.h"
#include "libclient/lane/peer_memory.h"
#include "libclient/lane/slot_writer.h"
#include "libclient/lane/tag_queues.h"
#include "libclient/lane/window_pool.h"

namespace huddle::client {

/// One rank's side of the lane for sends and receives, whose protocol is in shm/memory/p2p_lane.h.
/// The group's mutex guards it.
///
/// p2p_lane.cc has what both sides share, p2p_lane_send.cc the sender's side, p2p_lane_receive.cc
/// the receiver's, and p2p_lane_fast_path.cc the one function that waits.
class P2pLane {
 public:
  /// Each of these functions may be called from any of the lane's.
  class Owner {
   public:
    /// The lane has found a send for a receive from any source. Returns false if the daemon has
    /// found one first, and the lane then forgets the receive.
    virtual bool claim(P2pRequest& receive) = 0;
    /// The request is matched, and its data is not all there yet.
    virtual void on_matched(P2pRequest& request) = 0;
    /// After these two, the lane has forgotten the request.
    virtual void on_done(P2pRequest& request, Duration copying) = 0;
    virtual void hand_over(P2pRequest& request) = 0;

   protected:
    ~Owner() = default;
  };

  /// Unless `is_on`, no rank of this node uses the lane.
  P2pLane(RankContext& context, P2pTable& table, PeerMemory& peer_memory, Owner& owner, bool is_on);

  /// Whether the lane serves requests that name this peer, which may be shm::kAnySource.
  bool reaches(std::int32_t peer);
  /// Whether it has any request.
  bool is_busy() const { return !busy_peers_.empty() || any_source_receives_ != 0; }
  /// Whether `step` could go on without hearing from another rank.
  bool has_work() const { return has_work_; }
  /// The time, read at most once for each `add` or `step` unless that has copied much since.
  Time now() { return now_ != kNever ? now_ : now_ = Clock::now(); }
  /// Saves that reading. kNever stands for an unknown time.
  void set_now(Time now) { now_ = now; }

  /// Tries to do a small blocking send or receive from start to end, with no request. None may be
  /// pending, and the arguments must be valid. It spins for the peer for a moment, unless
  /// `latest_start` has passed. If it returns false and `has_early_send`, the peer may have seen
  /// the send, so its request must be added before the mutex is released.
  bool try_fast_path(const P2pArgs& args, std::size_t bytes, Time latest_start) noexcept;
  bool has_early_send() const { return early_send_.has_value(); }

  /// This may be called during another thread's UnlockedWork, and ends no request.
  void add(P2pRequest& request);
  /// Does a bounded amount of work, and returns whether there was any.
  bool step(Lock& lock);
  /// Adds the words that change when `step` has more to do.
  void watch(shm::Watches& watches);

  /// Forgets a receive from any source that it has not matched.
  void forget_any_source(P2pRequest& receive);
  /// Ends the sends to this rank, or to every peer for shm::kAnySource, that have been received. It
  /// then forgets all other requests that name the peer or are matched with it, which the owner
  /// must fail.
  void close(std::int32_t rank);

 private:
  /// A send whose data has not all arrived.
  struct Inflow {
    shm::Window window;
    /// Null until it is matched.
    P2pRequest* receive = nullptr;
  };

  struct Peer {
    Peer(RankQueues& queues, std::size_t its_local_rank, std::int32_t its_rank)
        : local_rank(its_local_rank), rank(its_rank), channels(queues, its_local_rank) {}

    const std::size_t local_rank;
    const std::int32_t rank;
    P2pChannels channels;
    /// How many requests name it, or are matched with it.
    std::size_t requests = 0;
    bool is_busy = false;
    bool is_closed = false;
    /// The requests that have something to copy or to say, which takes a cell. The first runs until
    /// it has to wait.
    RequestList ready;

    // The sender's side.
    RequestList unannounced;
    /// Sends that are matched, and for which there is no window.
    RequestList windowless;
    bool is_reserve_taken = false;
    /// The peer has failed to read this rank's memory.
    bool is_blind = false;

    // The receiver's side.
    TagQueues tags;
    /// By the slot of the send.
    std::unordered_map<std::uint16_t, Inflow> inflows;
    Time last_received;
  };

  /// A send that the fast path has announced.
  struct EarlySend {
    shm::Window window;
    Time posted_at;
  };

  /// A smaller send is copied into its window at one go.
  static constexpr std::size_t kMinFragmentBytes = 8 << 10;
  /// How much one step may copy through shared memory.
  static constexpr std::size_t kStepBytes = 256 << 10;

  Peer& peer_at(std::size_t local_rank);
  /// Makes peers of the ranks that have written to this one, for a receive from any source.
  void meet_new_writers();
  Peer& peer_of(std::int32_t rank) {
    if (last_peer_ == nullptr || last_peer_->rank != rank)
      last_peer_ = &peer_at(local_rank_of(rank));
    return *last_peer_;
  }
  std::size_t local_rank_of(std::int32_t rank) const;
  void count_request(Peer& peer);
  static void make_ready(Peer& peer, P2pRequest& request);
  /// Reads the peer's messages and serves its requests. Returns whether there was any work.
  bool poll(Peer& peer, Lock& lock);
  void on_message(Peer& peer, const shm::P2pMessage& message);
  /// Copies part of the request's data, with `lock` released if the request is large.
  void copy(const P2pRequest& request, std::size_t bytes, Lock& lock, const auto& work);
  void publish_work();

  /// These two return when the call began and when it ended, or nothing.
  std::optional<std::pair<Time, Time>> try_send(Peer& peer, const P2pArgs& args, std::size_t bytes,
                                                Time latest_start);
  std::optional<std::pair<Time, Time>> try_receive(Peer& peer, const P2pArgs& args,
                                                   std::size_t bytes, Time latest_start);
  /// Spins for the peer's next message, and returns null if that takes too long.
  const shm::P2pMessage* await_message(Peer& peer, Time& now);

  void add_send(Peer& peer, P2pRequest& send);
  void announce(Peer& peer, P2pRequest& send);
  void on_answer(Peer& peer, const shm::P2pMessage& answer);
  void assign_windows(Peer& peer);
  /// These two do the next piece of work of the first ready request, and take it off the queue if
  /// it then has to wait.
  void fill(Peer& peer, P2pRequest& send, Lock& lock);
  void drain(Peer& peer, P2pRequest& receive, Lock& lock);
  /// The room for the send's next fragment, which is empty if it has none or the window is full.
  std::span<std::byte> next_fragment(const P2pRequest& send) const;
  void release_window(Peer& peer, P2pRequest& send);

  void add_receive(P2pRequest& receive);
  /// Reads the envelopes at the heads of all channels.
  void collect_envelopes();
  /// `envelope` is the next message in the peer's channel.
  void on_envelope(Peer& peer, const shm::P2pMessage& envelope);
  void on_filled(Peer& peer, const shm::P2pMessage& message);
  void match(Peer& peer, P2pRequest& receive, const shm::P2pMessage& envelope);
  void read_from_sender(Peer& peer, P2pRequest& receive, Lock& lock);
  void copy_from_window(Peer& peer, P2pRequest& receive, Lock& lock);
  /// Whether a window that a peer has named lies within its memory. If not, it fails the group.
  bool check(const shm::Window& window, std::uint64_t bytes);

  RankContext& context_;
  RankQueues& queues_;
  P2pTable& table_;
  PeerMemory& peer_memory_;
  Owner& owner_;
  /// Null if the group has no lane on this node.
  shm::P2pArea* own_ = nullptr;
  /// Unknown until the first request.
  std::optional<bool> is_on_;

  /// Both are indexed by local rank. A peer is null until it is needed.
  std::vector<shm::Rank> ranks_;
  std::vector<std::unique_ptr<Peer>> peers_;
  /// Those that are not null.
  std::vector<Peer*> known_peers_;
  std::size_t writers_met_ = 0;
  /// The peers that have requests, and perhaps some whose last one has just ended.
  std::vector<Peer*> busy_peers_;
  TagQueues any_source_;
  std::size_t any_source_receives_ = 0;
  /// Where the next step begins, so that peers take turns.
  std::size_t turn_ = 0;

  /// The peer that was last named.
  Peer* last_peer_ = nullptr;
  std::optional<EarlySend> early_send_;
  WindowPool pool_;
  SlotWriter writer_;
  CopyChoice copy_choice_;
  Time now_ = kNever;
  /// How much this step has copied.
  std::size_t copied_ = 0;
  bool has_work_ = false;
};

void P2pLane::copy(const P2pRequest& request, std::size_t bytes, Lock& lock, const auto& work) {
  if (request.buffer.bytes > kStepBytes) {
    context_.unlocked_work().run(lock, work);
  } else {
    work();
  }
  copied_ += bytes;
  if (bytes > shm::WindowMemory::kPage) now_ = kNever;
}

}  // namespace huddle::client
