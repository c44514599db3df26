#pragma once

#include <memory>
#include <mutex>
#include <string>

#include "base/linux.h"
#include "libclient/group/call_cache.h"
#include "libclient/group/collective_queue.h"
#include "libclient/group/daemon_watchdog.h"
#include "libclient/group/p2p_queue.h"
#include "libclient/group/progress_thread.h"

namespace huddle::client {

/// A rank's place in the group that it joined or that a split made, before any shrink. It goes back
/// to that place when the group grows.
struct Origin {
  int rank = 0;
  int size = 0;
  /// These four are as in huddle_join_options, and empty where that had NULL.
  std::vector<int> members;
  std::string store_url;
  std::string job;
  std::string name;
};

/// The options with which a rank joined. A group made by a split or a shrink inherits them.
struct GroupOptions {
  std::int64_t timeout_ms = 0;
  bool uses_lane = true;
  /// 0 for the daemon's.
  std::uint32_t peer_timeout_ms = 0;
  Origin origin;
  /// The process counts as a member of the group's job for as long as this is held.
  std::shared_ptr<const void> job_membership;
};

/// One rank's side of a group. It holds the mutex that guards all of its parts, and decides which
/// thread drives them. A thread that waits for an operation drives both queues itself. When no
/// thread waits and there is work to do, a progress thread takes over. A program that makes only
/// blocking calls never starts one.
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
  /// The name by which the daemon knows the group.
  const Token& id() const { return id_; }
  Connection& daemon() const { return context_.daemon(); }

  /// What a fast path leaves to the general one if it does not finish its call. The other ranks may
  /// have seen the call, so the mutex stays locked in between.
  struct Attempt {
    bool has_succeeded = false;
    Lock lock;
    /// The cached collective that it has tried, if any.
    std::shared_ptr<QueuedCall>* cached = nullptr;
  };

  /// These two try a small blocking call in the lane, if nothing else is pending. They neither
  /// throw nor reach a cancellation point, and hold the mutex from start to end, so their caller
  /// needs no guard and no reference to the group.
  Attempt try_fast_path(const CallArgs& args) noexcept;
  Attempt try_fast_path(const P2pArgs& args) noexcept;

  /// Queues a collective, and waits for it if `block`. Throws if it was rejected.
  void submit(const std::shared_ptr<QueuedCall>& call, bool block);
  /// Starts a send or a receive, and returns its request. If `block` is set, it waits, and throws
  /// if the call fails. The attempt has not succeeded, or is empty.
  std::shared_ptr<P2pRequest> run(const P2pArgs& args, bool block, Attempt attempt);
  /// Runs a collective that its caller waits for, after an attempt that has not succeeded. Unless
  /// that has found it in the cache, `make` builds it. If `block` is set, this throws if the call
  /// fails. Otherwise it returns the call, or null if that has succeeded already.
  std::shared_ptr<QueuedCall> run(const CallArgs& args,
                                  std::shared_ptr<QueuedCall> (*make)(const CallArgs&, Caller),
                                  bool block, Attempt attempt);
  /// Takes back a call that `run` has returned, once it has succeeded and its request is freed.
  void recycle(const CallCache::Key& key, std::shared_ptr<QueuedCall> call);
  /// Waits until the deadline at the latest, and returns whether the operation has ended. The
  /// timeout of a send or a receive runs from the first wait that `starts_timeout`.
  bool wait(const Operation& operation, Time deadline, bool starts_timeout);
  /// See huddle_restart_timeout.
  void restart_timeout(const Operation& operation, std::int64_t new_timeout_ms);
  /// Makes sure that the operation reaches its end even if no thread waits for it. Returns false if
  /// it has ended already, in which case the caller must send the notification.
  bool adopt(Operation& operation, Notification notification = {});

  /// Adopts an operation whose outcome nobody will ask for. If it fails, so does the group.
  void abandon(Operation& operation);

  /// Throws if the group has failed.
  void check();

  /// Throws if the daemon has died or is frozen. It finds a frozen daemon only if it is called
  /// often.
  void require_daemon();

  /// How many times this rank has called `abort`.
  unsigned aborts() const { return aborts_; }

  /// Fails the group if it has not failed yet, and waits until this rank's operations have ended.
  void fail_for_shrinking();
  /// Fails the group and ends this rank's operations, even if the daemon does not answer. Throws if
  /// the daemon may then still use their buffers.
  void abort();
  /// Waits for the pending operations, and then tells the daemon that the rank has left.
  void leave();

 private:
  void enqueue(Lock& lock, const std::shared_ptr<QueuedCall>& call, bool block);
  /// Waits for an operation that has just been queued if `block`, and otherwise leaves it to the
  /// progress thread. Throws if it was rejected.
  void await_submitted(Lock& lock, const Operation& operation, bool block, Time now);
  /// Does a bounded amount of work on both queues, and returns whether there was any. `now` is the
  /// time before and after, or kNever where that is unknown.
  bool step(Lock& lock, Time& now);
  bool is_idle() const { return collectives_.pending().empty() && p2p_.empty(); }
  bool may_take_fast_path() const { return is_idle() && !context_.has_unseen_error(); }
  bool is_worth_spinning() const;
  /// Waits with `lock` released until there is an event after `seen`, another rank writes what the
  /// last step was waiting for, or it is time to `wake`. It keeps `now` up to date.
  void wait_for_event(Lock& lock, std::uint32_t seen, Time& now, Time wake);
  void sleep(Lock& lock, std::uint32_t seen, const shm::Watches& watches, Time wake);

  /// Steps until `reached()`, and sleeps whenever there is no work. Returns false if the deadline
  /// comes first. A caller that has just read the clock passes the time.
  template <class Condition>
  bool drive(Lock& lock, Time deadline, const Condition& reached, Time now = kNever);
  /// The same on one of the program's threads. The progress thread rests meanwhile.
  template <class Condition>
  bool drive_in_foreground(Lock& lock, Time deadline, const Condition& reached, Time now = kNever);
  void check_daemon(Time now);
  void print_warnings();
  /// See shm::SubmissionQueue::waiting_threads.
  void set_waiting_threads(std::uint32_t threads) {
    if (std::exchange(waiting_threads_, threads) == threads) return;
    context_.queues().submissions().waiting_threads.store(threads, std::memory_order_relaxed);
  }
  shm::WaitingThread this_thread() const;
  /// See shm::SubmissionQueue::pulse.
  void beat(bool is_waiting) {
    const std::uint32_t pulse = 2 * ++beats_ + (is_waiting ? 1 : 0);
    context_.queues().submissions().pulse.store(pulse, std::memory_order_relaxed);
  }

  bool needs_progress() const;
  bool needs_progress_at_once() const;
  /// Call this when a thread stops driving the queues. It wakes whoever must carry on, and starts
  /// the progress thread if need be.
  void hand_off_progress();
  void make_progress();
  void stop_progress();

  const GroupOptions options_;
  const Token id_;
  const pid_t main_thread_ = getpid();
  const pid_t joining_thread_ = thread_id();

  std::mutex mutex_;
  RankContext context_;
  PeerMemory peer_memory_{context_.queues()};
  CollectiveQueue collectives_{context_, peer_memory_, options_.uses_lane};
  P2pQueue p2p_{context_, peer_memory_, options_.uses_lane};
  CallCache cache_;
  DaemonWatchdog watchdog_{context_};

  std::atomic<unsigned> aborts_ = 0;
  /// How many threads are in `drive_in_foreground`.
  int waiters_ = 0;
  /// How many threads are in `wait_for_event`.
  int idle_threads_ = 0;
  std::uint32_t beats_ = 0;
  std::uint32_t p2p_submissions_ = 0;
  std::uint32_t waiting_threads_ = 0;
  /// Keeps its memory from one wait to the next.
  std::vector<shm::WatchedWord> spare_watches_;
  bool stopping_ = false;
  ProgressThread progress_{[this] { make_progress(); }};
};

}  // namespace huddle::client
