#pragma once

#include <deque>
#include <list>
#include <map>
#include <memory>
#include <vector>

#include "libclient/call/rank_context.h"

namespace huddle::client {

/// One send or receive.
struct P2pRequest final : Operation {
  bool is_send = false;
  std::int32_t peer = 0;
  std::int64_t tag = 0;
  huddle_dtype dtype{};
  std::uint64_t count = 0;
  Buffer buffer;
  /// Where a receive reports its sender, if anywhere.
  int* sender = nullptr;

  // The group's mutex guards these.
  std::uint64_t id = 0;
  /// For a private buffer: a cell that holds it whole, or a window once its turn has come.
  Buffer bounce;
  bool is_eager = false;
  /// Its command has been queued.
  bool is_admitted = false;
  /// Pieces that the daemon has moved, that this rank has copied, and that it has called ready.
  std::uint32_t moved = 0;
  std::uint32_t copied = 0;
  std::uint32_t announced = 0;
  /// Whether the daemon has finished its part, and whether this is in the queue for copying.
  bool is_daemon_done = false;
  bool is_queued_for_copy = false;

  std::string title() const override;
};

/// Moves one rank's sends and receives through its queues, as shm/memory/p2p_queue.h describes. It
/// never waits. The group's mutex guards it.
class P2pQueue {
 public:
  explicit P2pQueue(RankContext& context) : context_(context) {}

  bool empty() const { return pending_.empty(); }
  /// Whether some parcel cannot end unless `step` is called.
  bool needs_steps() const { return !unposted_.empty() || !held_.empty() || staged_requests_ != 0; }
  const Operation* most_urgent() const;

  /// Throws if too many are pending.
  void add(const std::shared_ptr<P2pRequest>& added);
  /// Does a bounded piece of work, and reports whether there was any.
  bool step(Lock& lock);
  /// The part of a step that may run while the station is busy.
  bool post();

 private:
  RankQueues& queues() const { return context_.queues(); }
  GroupErrors& errors() const { return context_.errors(); }

  void admit_held();
  void enqueue(P2pRequest& request);
  void take_eager_buffer(P2pRequest& request);
  bool read_events();
  void copy_fragment(P2pRequest& request, Lock& lock);
  void finish(P2pRequest& request, const std::optional<StatusError>& error);
  bool fail_pending();

  RankContext& context_;
  std::map<std::uint64_t, std::shared_ptr<P2pRequest>> pending_;
  std::size_t staged_requests_ = 0;
  std::uint64_t last_id_ = 0;

  /// Parcels that wait for a GPU, or for an earlier one that they must not overtake.
  std::list<P2pRequest*> held_;
  /// Those that have not fitted in the queue yet.
  std::deque<shm::P2pSubmit> unposted_;
  std::uint64_t submits_written_ = 0;
  std::uint64_t events_read_ = 0;
  /// The ids of parcels that may have a piece to copy. They take turns.
  std::deque<std::uint64_t> copying_;

  bool has_eager_buffers_ = false;
  std::vector<Buffer> free_eager_buffers_;
  std::vector<Buffer> free_windows_;
};

}  // namespace huddle::client
