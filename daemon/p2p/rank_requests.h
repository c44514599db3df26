#pragma once

#include <deque>
#include <span>
#include <unordered_map>

#include "daemon/datapath/frame_matcher.h"
#include "daemon/datapath/stopwatch.h"
#include "daemon/p2p/gpu_stager.h"
#include "daemon/ranks/local_ranks.h"

namespace huddle::daemon {

/// One rank's send or receive.
struct P2pRequest {
  shm::P2pSubmit submission{};
  std::uint64_t bytes = 0;
  std::uint32_t fragments = 0;
  Stopwatch stopwatch;
  Time deadline;
  /// Once a receive is matched, the sender.
  std::int32_t peer = 0;

  /// The whole buffer, or a window once the rank or the ferry has given it.
  std::byte* memory = nullptr;
  std::shared_ptr<const void> owner;
  bool staged = false;
  /// For a buffer on a GPU.
  std::optional<GpuStager> stager;
  Charge charge;

  // Counts of pieces.
  std::uint32_t ready = 0;
  std::uint32_t granted = 0;
  std::uint32_t sent = 0;
  std::uint32_t moved = 0;
  /// Whether it has been matched, and its turn has come.
  bool begun = false;

  /// For a receive from another node.
  bool awaits_fin = false;
  /// For a send to another node.
  std::optional<Transfers> frames;
  std::size_t eager_bytes = 0;

  bool is_send() const { return submission.kind == shm::P2pSubmit::Kind::kSend; }
  bool has_window() const { return staged || stager; }
  shm::CallInfo info() const {
    return {is_send() ? shm::Op::kSend : shm::Op::kReceive, 0, peer, submission.tag, bytes};
  }
  std::span<std::byte> fragment(std::uint32_t number) const;
};

/// One seat's parcels, and its end of the queues. It believes nothing that it reads.
class RankRequests {
 public:
  RankRequests(const LocalRanks& ranks, std::size_t local_rank)
      : ranks_(ranks), local_rank_(local_rank) {}

  shm::Rank rank() const { return ranks_.occupants[local_rank_].rank; }

  /// Reads one command, and reports whether there was one. Sets `added` if it was a new parcel.
  /// Throws if it is malformed.
  bool read(Time now, P2pRequest*& added);
  P2pRequest* find(std::uint64_t id);
  std::unordered_map<std::uint64_t, P2pRequest>& pending() { return pending_; }
  const std::unordered_map<std::uint64_t, P2pRequest>& pending() const { return pending_; }
  /// Null if none is pending.
  const P2pRequest* oldest() const;

  /// Tells the rank how far a staged parcel has come. The first time, that it has begun.
  void report(P2pRequest& request);
  /// Destroys the parcel.
  void finish(P2pRequest& request, shm::P2pEvent::Kind how);
  /// Moves notices to the rank's queue, and reports whether any fitted.
  bool flush();
  /// Counts the pending parcels as failed, and lets go of them.
  void abandon(huddle_status status);

 private:
  P2pRequest& add(const shm::P2pSubmit& submission, Time now);
  void on_ready(const shm::P2pSubmit& submission);
  void record(P2pRequest& request, huddle_status status);

  const LocalRanks& ranks_;
  const std::size_t local_rank_;
  std::unordered_map<std::uint64_t, P2pRequest> pending_;
  std::uint64_t submissions_read_ = 0;
  std::uint64_t events_written_ = 0;
  std::deque<shm::P2pEvent> events_;
};

}  // namespace huddle::daemon
