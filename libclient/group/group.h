#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>
#include <string>
#include <thread>

#include "libclient/group/call_cache.h"
#include "libclient/group/collective_queue.h"
#include "libclient/group/daemon_watchdog.h"
#include "libclient/group/p2p_queue.h"

namespace huddle::client {

/// What a rank chose when it joined, and keeps in the groups that it splits or shrinks from that.
struct GroupOptions {
  std::int64_t timeout_ms = 0;
  bool uses_lane = true;
};

/// One rank's side of a group. A thread that waits for a call drives the pipeline and the mailbox
/// itself. When none does and there is copying to do, a progress thread takes over; a program that
/// makes only blocking calls never starts one.
class Group {
 public:
  Group(shm::Roster roster, int rank, const shm::ControlSegmentReady& control_segment,
        std::shared_ptr<Connection> daemon, const GroupOptions& options);
  Group(const Group&) = delete;
  ~Group();

  int rank() const { return context_.rank(); }
  int size() const { return static_cast<int>(roster().ranks.size()); }
  const shm::Roster& roster() const { return context_.roster(); }
  const GroupOptions& options() const { return options_; }
  std::int64_t timeout_ms() const { return options_.timeout_ms; }
  const Token& id() const { return id_; }
  Connection& daemon() const { return context_.daemon(); }

  /// Queues an operation, and waits for it if `block`. Throws if it was rejected.
  void submit(const std::shared_ptr<QueuedCall>& call, bool block);
  void submit(const std::shared_ptr<P2pRequest>& request, bool block);
  /// A blocking call, which `make` describes unless it repeats an earlier one. Throws if it fails.
  void run(const CallArgs& args, std::shared_ptr<QueuedCall> (*make)(const CallArgs&, Caller));
  /// Whether the operation has ended by the deadline.
  bool wait(const Operation& operation, Time deadline);
  /// Sees the operation to its end, though nobody may wait for it. False if it has ended already,
  /// in which case the notification is the caller's to send.
  bool adopt(Operation& operation, Notification notification = {});

  /// Adopts an operation whose outcome nobody will ask for. If it fails, so does the group.
  void abandon(Operation& operation);

  /// Throws if the group has failed.
  void check();

  /// Throws if the daemon has died or is frozen. It finds the latter only if it is called often.
  void require_daemon();

  /// How often this rank has called `abort`.
  unsigned aborts() const { return aborts_; }

  /// Returns once the group has failed, and this rank's calls have ended.
  void fail_for_shrinking();
  void abort();
  void leave();

 private:
  void enqueue(Lock& lock, const std::shared_ptr<QueuedCall>& call, bool block);
  void await_submitted(Lock& lock, const Operation& operation, bool block);
  bool step(Lock& lock);
  bool is_idle() const { return collectives_.pending().empty() && p2p_.empty(); }
  bool is_worth_spinning() const;
  /// Waits with `lock` released, for an event after `seen` or the end of the vigil.
  void wait_for_event(Lock& lock, std::uint32_t seen, const shm::WatchedWord& watched, Time now,
                      Time wake);

  /// Steps, and sleeps when that does nothing, until `reached()` or the deadline.
  template <class Condition>
  bool drive(Lock& lock, Time deadline, const Condition& reached);
  /// The same, for a caller's thread, which relieves the progress thread meanwhile.
  template <class Condition>
  bool drive_in_foreground(Lock& lock, Time deadline, const Condition& reached);
  void check_daemon(Time now);

  bool needs_progress() const;
  void hand_off_progress();
  void make_progress();
  void stop_progress();

  const GroupOptions options_;
  const Token id_;

  std::mutex mutex_;
  RankContext context_;
  CollectiveQueue collectives_{context_, options_.uses_lane};
  P2pQueue p2p_{context_};
  CallCache cache_;
  DaemonWatchdog watchdog_{context_};

  std::atomic<unsigned> aborts_ = 0;
  int waiters_ = 0;
  /// The threads that are in `wait_for_event`.
  int idle_threads_ = 0;
  bool stopping_ = false;
  std::condition_variable work_;
  std::thread progress_;
};

}  // namespace huddle::client
