#pragma once

#include <deque>
#include <list>
#include <memory>
#include <set>

#include "libclient/group/p2p_stager.h"
#include "libclient/lane/p2p_lane.h"
#include "libclient/memory/checked_range.h"

namespace huddle::client {

/// Runs one rank's sends and receives. Those whose peer is on this node go to the P2pLane, and the
/// rest to the daemon, by the protocol of shm/memory/p2p_queue.h. Only `try_fast_path` ever waits.
/// The group's mutex guards it.
class P2pQueue final : private P2pLane::Owner {
 public:
  P2pQueue(RankContext& context, PeerMemory& peer_memory, bool uses_lane)
      : context_(context), lane_(context, table_, peer_memory, *this, uses_lane) {}

  bool empty() const { return table_.empty(); }
  /// Whether some request has work that only `step` can do, now or when the daemon says so.
  bool has_background_work() const {
    return !unposted_.empty() || !held_.empty() || stager_.has_requests() || lane_.has_work();
  }
  /// Whether some request is in the lane, where it cannot end unless `step` is called.
  bool has_lane_requests() const { return lane_.is_busy(); }
  /// The awaited request with the earliest deadline, or null.
  Operation* most_urgent() const;
  /// The pending request with this number, or null.
  Operation* find(std::uint64_t number) const;

  /// See P2pLane. Here the arguments may be invalid.
  bool try_fast_path(const P2pArgs& args, Time latest_start) noexcept;
  bool has_early_send() const { return lane_.has_early_send(); }
  /// Returns the time if it has read the clock, and otherwise kNever. Throws if too many requests
  /// are pending, or if this one's GPU buffer or stream cannot be used.
  Time add(const std::shared_ptr<P2pRequest>& added);
  /// These two do nothing unless the operation is a pending send or receive.
  void start_timeout(const Operation& operation);
  void restart_timeout(const Operation& operation, std::int64_t timeout_ms);
  void start_all_timeouts();
  /// Does a bounded amount of work, and returns whether there was any. `now` is the time, or kNever
  /// if that is unknown, and may be replaced by a later one.
  bool step(Lock& lock, Time& now);
  /// Posts what is ready for the daemon, and returns whether there was anything. This is the only
  /// part of a step that may run during another thread's UnlockedWork.
  bool post();
  /// Adds the words of other ranks for which the lane is waiting.
  void watch(shm::Watches& watches) { lane_.watch(watches); }
  /// Tells the daemon of the requests in the lane that were made by that time, so that it can show
  /// them and time them out. Call it for all of them before going to sleep.
  void report_lane_requests(Time made_by);

 private:
  RankQueues& queues() const { return context_.queues(); }
  GroupErrors& errors() const { return context_.errors(); }
  shm::P2pArea& own_area() const { return queues().segment().p2p_area(queues().local_rank()); }

  // P2pLane::Owner.
  bool claim(P2pRequest& receive) override;
  void on_matched(P2pRequest& request) override { schedule_report(request); }
  void on_done(P2pRequest& request, Duration copying) override;
  void hand_over(P2pRequest& request) override;

  P2pRequest* find_pending(const Operation& operation) const;
  void start_timeout(P2pRequest& request);
  void admit_held();
  /// Whether both the lane and the daemon could find a send for it.
  bool is_contested(const P2pRequest& request);
  void contest(P2pRequest& receive);
  /// Returns true if the daemon is to have the first look at the request, which must then be held.
  bool offer_to_daemon(P2pRequest& request);
  void route(P2pRequest& request);
  void add_to_lane(P2pRequest& request);
  /// Describes the request apart from its buffer, and starts its timeout if it is awaited.
  shm::P2pSubmit describe(P2pRequest& request) const;
  void submit(P2pRequest& request, P2pRequest::Route route);
  /// Queues a submission for which the daemon must be woken.
  void send_to_daemon(const shm::P2pSubmit& submission);
  void schedule_report(P2pRequest& request);
  void withdraw(const P2pRequest& request);
  bool write_submissions();

  bool read_events();
  void on_event(P2pRequest& request, const shm::P2pEvent& event);
  void on_departure(std::int32_t peer);
  void fail_receives_from_any();
  StatusError departure_of(std::int32_t peer) const;
  void copy_fragment(P2pRequest& request, Lock& lock);
  void fail_in_lane(P2pRequest& request, const StatusError& error);
  void finish(P2pRequest& request, const std::optional<StatusError>& error);
  bool fail_pending();

  RankContext& context_;
  P2pTable table_;
  P2pLane lane_;
  P2pStager stager_{context_};
  /// The fast path's last buffers, of a receive and of a send.
  std::array<CheckedRange, 2> checked_;

  /// Requests that wait for a GPU, for the daemon's answer, or for an earlier request that they
  /// must not overtake.
  std::list<P2pRequest*> held_;
  /// Submissions that have not been written to the shared ring yet, as when it is full.
  std::deque<shm::P2pSubmit> unposted_;
  bool must_ring_ = false;
  std::uint64_t submits_written_ = 0;
  std::uint64_t events_read_ = 0;
  /// The ids of the requests in the lane whose report is due, and of some that have ended.
  std::deque<std::uint64_t> unreported_;
  /// The ranks of this node that have left, and shm::kAnySource once all others in the group have.
  std::set<std::int32_t> departed_;
  /// The lane may have a receive from any source for which no other rank is left.
  bool has_new_any_source_ = false;
  /// The fraction of a first look that the daemon is owed, times the number of other ranks.
  std::size_t daemon_turns_ = 0;
};

}  // namespace huddle::client
