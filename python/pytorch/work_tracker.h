#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "python/pytorch/group_identity.h"
#include "python/pytorch/hook_order.h"
#include "python/pytorch/interpreter.h"
#include "python/pytorch/tensor_call.h"

namespace huddle::pytorch {

/// Owns a Huddle group, and gives its pending calls what PyTorch expects of a Work: waits that
/// Ctrl-C interrupts, futures, handles that may be dropped, and an orderly shutdown. It keeps no
/// order of its own. A send, a receive and most blocking collectives start at once, and are
/// finished by the thread that awaits them. Any other collective goes straight to huddle_enqueue,
/// whose hooks start and finish it.
///
/// Every pending call has a Work, a watch or a blocked caller that owns both the call and the
/// tracker, so the tracker is idle when it is destroyed. Methods are called without the GIL. See
/// Interruption for Ctrl-C.
class WorkTracker : public std::enable_shared_from_this<WorkTracker> {
 public:
  using Clock = std::chrono::steady_clock;
  using CallPtr = std::shared_ptr<TensorCall>;

  /// Takes ownership of `group`.
  static std::shared_ptr<WorkTracker> open(huddle_group* group, GroupIdentity identity);

  /// Whether this process is a forked child of the one that made the tracker. A child must leave
  /// the tracker alone, because its mutexes may never be unlocked.
  bool is_inherited() const;
  void check_not_inherited() const;
  const GroupIdentity& identity() const { return identity_; }
  HookOrder& hook_order() { return *hook_order_; }
  /// Names the group in the backend's own errors, as in: group "1" of global ranks [0, 2].
  std::string title() const;
  /// Why the group has failed, or HUDDLE_OK.
  huddle_status health();

  /// Returns the failure of a call that the library refuses at once. Such a call is done.
  std::optional<Failure> submit(const CallPtr& call);
  /// Like `submit`, but for a collective that this thread waits for. It returns once that is done.
  std::optional<Failure> run(const CallPtr& call);
  /// Returns whether the call is done by the deadline.
  bool await(const CallPtr& call, Clock::time_point deadline, Interruption interruption = {});
  /// Aborts the group and throws, if Ctrl-C has raised and the wait has had its moment.
  void abort_if_interrupted(Interruption& interruption);
  /// Notes that a wait for the call has timed out, so that `drain` does not wait for it either.
  void note_wait_timeout(TensorCall& call);
  /// Keeps the call alive and progressing with no waiter, and then runs `on_done`, if there is one,
  /// in the callback pool. Returns false, and does nothing, if the call is done already.
  bool watch(const CallPtr& call, std::function<void()> on_done = nullptr);
  /// Like `watch`, but neither keeps the call alive nor starts its timeout.
  bool post_when_done(TensorCall& call, std::function<void()> task);
  /// Removes and returns that task, or null if there is none or it has been posted.
  std::function<void()> take_back_task(TensorCall& call);
  /// Notes that nobody will ask how this collective has ended, so that its failure is kept for
  /// `take_unreported_failure`.
  void abandon(TensorCall& call);
  /// Returns the first failure of an abandoned collective, once. Some failures leave the group
  /// usable, and the program would otherwise go on with a result that never came.
  std::optional<Failure> take_unreported_failure();

  /// Fails the group, and returns once every call is done.
  void abort();
  /// Lets pending calls finish. The group is left when the tracker is destroyed.
  void drain();
  /// Gives pending calls only a moment, and leaves the group in the background.
  void close_quickly();

  /// Aborts each group of this process that has a pending future.
  static void abort_awaited();
  /// Aborts each group of this process that has any pending call.
  static void abort_busy();
  /// Leaves each group of this process that has no pending call.
  static void close_idle();

 private:
  struct Registry;
  using Predicate = bool (*)(const TensorCall*);

  WorkTracker(huddle_group* group, GroupIdentity identity);

  static std::vector<std::weak_ptr<WorkTracker>> all();
  static void abort_where_pending(Predicate matches);
  /// The hooks of huddle_enqueue, whose context is the TensorCall.
  static void start_hook(void* context, huddle_request** slot);
  static void finish_hook(void* context, huddle_status status, int culprit, const char* message);

  void close();
  std::vector<CallPtr> pending();
  bool any_pending(Predicate matches);
  void finish(TensorCall& call, std::optional<Failure> failure);
  /// These three need `group_mutex_`. `is_run` says that the caller stays until the call is done.
  std::optional<Failure> start(TensorCall& call, bool is_run);
  huddle_status enqueue(TensorCall& call);
  void finish_if_ended(TensorCall& call);
  /// These three need `calls_mutex_`.
  void add_pending(TensorCall& call);
  void remove_pending(TensorCall& call);
  void keep_failure(const TensorCall& call);

  const GroupIdentity identity_;
  const Registry* const owner_;
  const std::shared_ptr<HookOrder> hook_order_ = std::make_shared<HookOrder>();

  /// Hooks take this mutex, so it is never held across a function that may run one.
  std::mutex calls_mutex_;
  /// In no particular order.
  std::vector<TensorCall*> pending_;
  std::size_t pending_collectives_ = 0;
  std::optional<Failure> unreported_failure_;
  /// Lets every wait check for that failure without taking the mutex.
  std::atomic<bool> has_unreported_failure_ = false;

  /// Guards `group_`, and is held while a call is submitted. It is taken before
  /// `calls_mutex_`, and never by a hook.
  std::mutex group_mutex_;
  /// Null once closed, and constant while a call is pending. Its last owner leaves the group. It is
  /// destroyed first, since leaving waits for a hook that has yet to unlock `calls_mutex_`.
  std::shared_ptr<huddle_group> group_;
};

}  // namespace huddle::pytorch
