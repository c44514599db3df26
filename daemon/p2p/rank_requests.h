#pragma once

#include <deque>
#include <map>
#include <span>
#include <unordered_map>

#include "daemon/datapath/stopwatch.h"
#include "daemon/datapath/transfers.h"
#include "daemon/p2p/gpu_stager.h"
#include "daemon/ranks/local_ranks.h"

namespace huddle::daemon {

/// The daemon's state for one send or one receive of a rank.
struct P2pRequest {
  using Route = shm::P2pSubmit::Route;

  shm::P2pSubmit submission{};
  std::uint64_t bytes = 0;
  std::uint32_t fragments = 0;
  Stopwatch stopwatch;
  /// The timeout runs from the moment at which the rank begins to wait for the request.
  Time awaited_since = kNever;
  Time deadline = kNever;
  /// The other rank. For a receive from any source, it is shm::kAnySource until the match.
  std::int32_t peer = 0;

  /// The whole buffer if the daemon maps it. Otherwise it is the staging window, and is empty until
  /// the rank or the GpuStager has provided that.
  Region memory;
  /// Whether the buffer is in the rank's private memory, so that the rank stages it.
  bool staged = false;
  /// Set if the buffer is on a GPU.
  std::optional<GpuStager> stager;
  Charge charge;

  // These four count fragments from the start of the buffer.
  /// How many `memory` has had data for (in a send) or room for (in a receive).
  std::uint32_t ready = 0;
  /// How many a Cts has allowed.
  std::uint32_t granted = 0;
  /// How many the transport has been given a send or a receive for.
  std::uint32_t posted = 0;
  /// How many have left `memory` (in a send) or arrived in it (in a receive).
  std::uint32_t moved = 0;
  /// Whether the request has been matched, and its turn to move data has come.
  bool begun = false;

  /// If the other rank is on another node, the transfers of the fragments.
  std::optional<Transfers> frames;
  /// In a receive, the fragments that have come before `memory` had room for them, and the charge
  /// for as many as may do so.
  std::map<std::uint32_t, ScratchPool::Lease> early;
  Charge room_for_early;
  /// For an eager send, the size of the payload in its Rts.
  std::size_t eager_bytes = 0;

  void await_from(Time start) {
    awaited_since = start;
    deadline = deadline_after(start, submission.timeout_ms);
  }
  bool is_send() const { return submission.kind == shm::P2pSubmit::Kind::kSend; }
  Route route() const { return submission.route; }
  bool may_be_in_lane() const { return route() == Route::kLane || route() == Route::kContested; }
  bool has_window() const { return staged || stager; }
  shm::CallInfo info() const {
    return {is_send() ? shm::Op::kSend : shm::Op::kReceive, shm::request_number(submission.id),
            peer, submission.tag, bytes};
  }
  std::span<std::byte> fragment(std::uint32_t number) const;
  Payload payload(std::uint32_t number) const { return {fragment(number), memory}; }
};

/// One local rank's pending requests, and the daemon's end of that rank's p2p queues. The rank can
/// write anything into those queues, so every submission is validated.
class RankRequests {
 public:
  RankRequests(LocalRanks& ranks, std::size_t local_rank)
      : ranks_(ranks), local_rank_(local_rank) {}

  std::size_t local_rank() const { return local_rank_; }
  shm::Rank rank() const { return ranks_.rank(local_rank_); }

  std::optional<shm::P2pSubmit> read();
  /// Acts on a submission, and returns the request if it was a send or a receive. If it started a
  /// timeout, `deadline` is lowered to that. Throws if the submission is malformed.
  P2pRequest* apply(const shm::P2pSubmit& submission, Time now, Time& deadline);
  /// Whether the daemon may match or fail the request. The lane may have taken a contested one.
  bool claim(P2pRequest& request);
  shm::Wait::Stage stage_of(const P2pRequest& request, Time now) const;
  P2pRequest* find(std::uint64_t id);
  std::unordered_map<std::uint64_t, P2pRequest>& pending() { return pending_; }
  const std::unordered_map<std::uint64_t, P2pRequest>& pending() const { return pending_; }
  /// Returns null if no request is pending.
  const P2pRequest* oldest() const;
  /// The requests that the rank has waited for longest.
  std::vector<shm::Wait> longest_waits(std::size_t most, Time now) const;

  /// Marks the request as begun and, if it is staged, queues an event that tells the rank how far
  /// it has come.
  void report(P2pRequest& request);
  /// Queues the request's final event, and destroys the request.
  void finish(P2pRequest& request, shm::P2pEvent::Kind how);
  /// Tells the rank's lane that this peer has left, or all others for shm::kAnySource.
  void announce_departure(std::int32_t peer) {
    events_.push_back({shm::P2pEvent::Kind::kDeparture, 0, 0, peer});
  }
  void answer(const P2pRequest& receive) {
    events_.push_back({shm::P2pEvent::Kind::kAnswer, 0, receive.submission.id});
  }
  /// See shm::P2pArea::has_remote_sends.
  void publish_remote_sends(bool has_any);
  /// Moves queued events into the rank's shared queue, and returns whether any fitted.
  bool flush();
  /// Records the pending requests as failed with `status`, and drops them.
  void abandon(huddle_status status);

 private:
  /// Whether the peer exists, and the route can reach it.
  bool has_valid_peer(const shm::P2pSubmit& submission) const;
  P2pRequest& add(const shm::P2pSubmit& submission, Time now);
  void give_buffer(P2pRequest& request);
  bool has_stalled_in_lane(const P2pRequest& request, Time now) const;
  void on_ready(const shm::P2pSubmit& submission);
  void record(P2pRequest& request, huddle_status status);

  LocalRanks& ranks_;
  const std::size_t local_rank_;
  std::unordered_map<std::uint64_t, P2pRequest> pending_;
  std::uint64_t submissions_read_ = 0;
  std::uint64_t events_written_ = 0;
  std::deque<shm::P2pEvent> events_;
  bool has_remote_sends_ = false;
};

}  // namespace huddle::daemon
