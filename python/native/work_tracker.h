#pragma once

#include <deque>
#include <future>
#include <memory>
#include <mutex>
#include <thread>
#include <unordered_set>

#include "python/native/group_identity.h"
#include "python/native/tensor_call.h"

namespace huddle::pytorch {

/// A Huddle group, and the calls on their way through it. Collectives start and finish in the order
/// of their submission. A thread that waits does that work itself, and the relay does it for calls
/// that are watched.
///
/// Every pending call has a Work or a watch that owns the channel, so it is idle when it goes.
/// Methods are called without the GIL, and those that block answer signals by aborting the group.
class WorkTracker : public std::enable_shared_from_this<WorkTracker> {
 public:
  using Clock = std::chrono::steady_clock;
  using CallPtr = std::shared_ptr<TensorCall>;

  /// Owns `group`.
  static std::shared_ptr<WorkTracker> open(huddle_group* group, GroupIdentity identity);

  /// A forked child must leave the channel alone: its mutex may be held for good.
  bool is_inherited() const;
  const GroupIdentity& identity() const { return identity_; }
  /// For the backend's own errors, as in: group "1" of global ranks [0, 2].
  std::string title() const;
  /// Why the group has failed, or HUDDLE_OK. A closed channel says how it was when it closed.
  huddle_status health();

  /// Returns the call's failure if it is refused at once. It is pending all the same.
  std::optional<Failure> submit(const CallPtr& call);
  /// Whether the call is done by the deadline.
  bool await(const CallPtr& call, Clock::time_point deadline);
  void note_wait_timeout(TensorCall& call);
  /// Sees the call to its end with no waiter, and then runs `sequel`, if there is one. False if it
  /// is done already.
  bool watch(const CallPtr& call, std::function<void()> on_done = nullptr);
  /// Nobody will ask how this collective has ended, so a failure is kept for
  /// `take_unreported_failure`.
  void abandon(TensorCall& call);
  /// The first failure of an abandoned collective, once. Some failures leave the group usable, and
  /// the program would otherwise go on with a result that never came.
  std::optional<Failure> take_unreported_failure();
  /// This thread's next collective waits for `event`.
  void hold_next_collective(std::shared_future<void> event);

  /// Returns once every call is done.
  void abort();
  /// Lets pending calls finish, and leaves the group.
  void close();

  /// Of all the channels of this process, aborts those for which a future is pending.
  static void abort_awaited();
  /// The same, for those with any call pending.
  static void abort_busy();

 private:
  struct Registry;
  struct Hold {
    std::thread::id thread;
    std::shared_future<void> event;
  };

  WorkTracker(huddle_group* group, GroupIdentity identity);

  static void abort_where_pending(bool (*matches)(const CallPtr&));

  void check_not_inherited() const;
  void handle_signals();
  void wait_for_holds();
  std::vector<CallPtr> pending();
  /// Finishes and starts what can be: `call` if it is a send or a receive, or else collectives.
  void advance(const CallPtr& call);

  // With the mutex held.
  bool finish(TensorCall& call);
  void keep_failure(const TensorCall& call);
  void start(const CallPtr& call);
  void start_collectives();
  void mark_watched(const CallPtr& call, bool has_started);
  void notify_pool(const CallPtr& call);

  const GroupIdentity identity_;
  const Registry* const owner_;

  std::mutex mutex_;
  /// Null once closed. The last owner leaves the group.
  std::shared_ptr<huddle_group> group_;
  huddle_status health_at_close_ = HUDDLE_OK;
  std::deque<CallPtr> collectives_;
  /// How many of them have started.
  std::size_t started_ = 0;
  /// Sends and receives, which all have.
  std::unordered_set<CallPtr> p2p_calls_;
  std::vector<Hold> holds_;
  std::optional<Failure> unreported_failure_;
  /// Spares every wait the mutex.
  std::atomic<bool> has_unreported_failure_ = false;
};

}  // namespace huddle::pytorch
