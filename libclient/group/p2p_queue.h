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
  /// If not null, a receive stores its sender's rank here.
  int* sender = nullptr;

  // The group's mutex guards these.
  std::uint64_t id = 0;
  /// The shared memory through which a staged buffer passes. It is an eager buffer that holds all
  /// of the data if `is_eager`, and otherwise a staging window, once the daemon is ready for one.
  Buffer bounce;
  bool is_eager = false;
  /// Its P2pSubmit has been queued, so the daemon may know of it.
  bool is_admitted = false;
  /// How many fragments the daemon has moved, this rank has copied, and this rank has told the
  /// daemon that it may move.
  std::uint32_t moved = 0;
  std::uint32_t copied = 0;
  std::uint32_t announced = 0;
  /// The program has begun to wait for it, and so its timeout is running.
  bool is_awaited = false;
  bool is_daemon_done = false;
  bool is_queued_for_copy = false;

  std::string title() const override;
};

/// Runs one rank's sends and receives, by the protocol of shm/memory/p2p_queue.h. It never waits.
/// The group's mutex guards it.
class P2pQueue {
 public:
  explicit P2pQueue(RankContext& context) : context_(context) {}

  bool empty() const { return pending_.empty(); }
  /// Whether some request cannot end unless `step` is called.
  bool needs_steps() const { return !unposted_.empty() || !held_.empty() || staged_requests_ != 0; }
  /// The awaited request with the earliest deadline, or null.
  Operation* most_urgent() const;
  /// The pending request with this id, or null.
  Operation* find(std::uint64_t id) const {
    const auto found = pending_.find(id);
    return found != pending_.end() ? found->second.get() : nullptr;
  }

  /// Throws if too many requests are pending, or if this one's GPU buffer or stream cannot be used.
  void add(const std::shared_ptr<P2pRequest>& added);
  /// These two do nothing unless the operation is a pending send or receive.
  void start_timeout(const Operation& operation);
  void restart_timeout(const Operation& operation, std::int64_t timeout_ms);
  void start_all_timeouts();
  /// Does a bounded amount of work, and returns whether there was any.
  bool step(Lock& lock);
  /// Posts what is ready for the daemon, and returns whether there was anything. This is the only
  /// part of a step that may run during another thread's UnlockedWork.
  bool post();

 private:
  RankQueues& queues() const { return context_.queues(); }
  GroupErrors& errors() const { return context_.errors(); }

  P2pRequest* find_pending(const Operation& operation) const;
  void start_timeout(P2pRequest& request);
  void admit_held();
  void enqueue(P2pRequest& request);
  void take_eager_buffer(P2pRequest& request);
  bool read_events();
  /// Copies at most one fragment, and tells the daemon how far it may now go.
  void copy_fragment(P2pRequest& request, Lock& lock);
  void finish(P2pRequest& request, const std::optional<StatusError>& error);
  bool fail_pending();

  RankContext& context_;
  std::map<std::uint64_t, std::shared_ptr<P2pRequest>> pending_;
  std::size_t staged_requests_ = 0;
  std::uint64_t last_id_ = 0;

  /// Requests that wait for a GPU, or for an earlier request that they must not overtake.
  std::list<P2pRequest*> held_;
  /// Submissions that have not been written to the shared ring yet, as when it is full.
  std::deque<shm::P2pSubmit> unposted_;
  std::uint64_t submits_written_ = 0;
  std::uint64_t events_read_ = 0;
  /// The ids of the requests that may have a fragment to copy. They take turns.
  std::deque<std::uint64_t> copying_;

  bool has_eager_buffers_ = false;
  std::vector<Buffer> free_eager_buffers_;
  std::vector<Buffer> free_windows_;
};

}  // namespace huddle::client
