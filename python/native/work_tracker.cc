#include "python/native/work_tracker.h"

#include <algorithm>

#include "python/native/callback_pool.h"
#include "python/native/interpreter.h"
#include "python/native/process.h"

namespace huddle::pytorch {
namespace {

using namespace std::chrono_literals;

/// The library posts no more than this at once, so further copies would only take memory.
constexpr std::size_t kMostStarted = 64;
/// Aborting at once could fail a last collective that other nodes are still completing.
constexpr auto kReceiveGrace = 1s;

}  // namespace

struct WorkTracker::Registry {
  std::mutex mutex;
  std::vector<std::weak_ptr<WorkTracker>> trackers;
};

WorkTracker::WorkTracker(huddle_group* group, GroupIdentity identity)
    : identity_(std::move(identity)),
      owner_(&per_process<Registry>()),
      group_(group, huddle_leave) {}

std::shared_ptr<WorkTracker> WorkTracker::open(huddle_group* group, GroupIdentity identity) {
  std::shared_ptr<WorkTracker> tracker(new WorkTracker(group, std::move(identity)),
                                       [](const WorkTracker* it) {
                                         if (!it->is_inherited()) delete it;
                                       });
  Registry& registry = per_process<Registry>();
  const std::lock_guard lock(registry.mutex);
  std::erase_if(registry.trackers, [](const auto& weak) { return weak.expired(); });
  registry.trackers.push_back(tracker);
  return tracker;
}

bool WorkTracker::is_inherited() const { return owner_ != &per_process<Registry>(); }

void WorkTracker::check_not_inherited() const {
  if (is_inherited()) fail(title() + " belongs to the process that this one was forked from");
}

std::string WorkTracker::title() const {
  return c10::str("group \"", identity_.name, "\" of ", list_global_ranks(identity_.members));
}

huddle_status WorkTracker::health() {
  if (is_inherited()) return HUDDLE_ERROR_ABORTED;
  const std::lock_guard lock(mutex_);
  return group_ ? huddle_check(group_.get()) : health_at_close_;
}

std::optional<Failure> WorkTracker::submit(const CallPtr& call) {
  check_not_inherited();
  if (call->is_collective()) wait_for_holds();
  const std::lock_guard lock(mutex_);
  if (!group_) fail(title() + " has been destroyed");
  if (call->is_collective()) {
    collectives_.push_back(call);
    start_collectives();
  } else {
    p2p_calls_.insert(call);
    start(call);
  }
  return call->failure();
}

void WorkTracker::start(const CallPtr& call) {
  call->start(group_.get());
  if (call->is_watched) notify_pool(call);
}

void WorkTracker::start_collectives() {
  for (; started_ < collectives_.size(); ++started_) {
    const CallPtr& next = collectives_[started_];
    const auto end = collectives_.begin() + static_cast<std::ptrdiff_t>(started_);
    const auto obstacle = std::find_if(collectives_.begin(), end, [&](const CallPtr& earlier) {
      return started_ == kMostStarted || next->must_follow(*earlier);
    });
    if (obstacle != end) return mark_watched(*obstacle, /*has_started=*/true);
    start(next);
  }
}

bool WorkTracker::finish(TensorCall& call) {
  if (!call.try_finish()) return false;
  if (call.is_abandoned) keep_failure(call);
  // Under the lock, so that futures are completed in order.
  if (call.on_done) CallbackPool::instance().post(std::exchange(call.on_done, nullptr));
  return true;
}

void WorkTracker::advance(const CallPtr& call) {
  // Letting go of a tensor may take the GIL, so this outlives the lock.
  std::vector<CallPtr> finished;
  const std::lock_guard lock(mutex_);
  if (!call->is_collective()) {
    if (!call->is_done() && finish(*call)) p2p_calls_.erase(call);
    return;
  }
  while (started_ != 0 && finish(*collectives_.front())) {
    finished.push_back(std::move(collectives_.front()));
    collectives_.pop_front();
    --started_;
    start_collectives();
  }
}

bool WorkTracker::await(const CallPtr& call, Clock::time_point deadline) {
  check_not_inherited();
  for (Clock::time_point next_check = Clock::now() + kSignalInterval; !call->is_done();) {
    CallPtr first = call;
    if (call->is_collective()) {
      const std::lock_guard lock(mutex_);
      if (call->is_done()) break;
      first = collectives_.front();
    }
    const Clock::time_point now = Clock::now();
    if (now >= next_check) {
      handle_signals();
      next_check = now + kSignalInterval;
    }
    const auto left = std::clamp(deadline, now, next_check) - now;
    if (left > 0s) CallbackPool::yield_turn();
    if (first->await(std::chrono::ceil<std::chrono::milliseconds>(left))) {
      advance(first);
    } else if (now >= deadline) {
      return false;
    }
  }
  return true;
}

void WorkTracker::handle_signals() {
  try {
    check_signals();
  } catch (const std::exception&) {
    // Only this keeps the tensors from being written after the caller has gone.
    abort();
    throw;
  }
}

void WorkTracker::note_wait_timeout(TensorCall& call) {
  const std::lock_guard lock(mutex_);
  call.has_wait_timed_out = true;
}

void WorkTracker::abandon(TensorCall& call) {
  const std::lock_guard lock(mutex_);
  call.is_abandoned = true;
  if (call.is_done()) keep_failure(call);
}

void WorkTracker::keep_failure(const TensorCall& call) {
  if (!call.failure() || unreported_failure_) return;
  unreported_failure_ = call.failure();
  unreported_failure_->message.insert(0, "nobody waited for an earlier call, and ");
  has_unreported_failure_ = true;
}

std::optional<Failure> WorkTracker::take_unreported_failure() {
  if (!has_unreported_failure_) return std::nullopt;
  const std::lock_guard lock(mutex_);
  has_unreported_failure_ = false;
  return std::exchange(unreported_failure_, std::nullopt);
}

bool WorkTracker::watch(const CallPtr& call, std::function<void()> on_done) {
  check_not_inherited();
  const std::lock_guard lock(mutex_);
  if (call->is_done()) return false;
  if (on_done) call->on_done = std::move(on_done);
  const auto end = collectives_.begin() + static_cast<std::ptrdiff_t>(started_);
  mark_watched(call, !call->is_collective() || std::find(collectives_.begin(), end, call) != end);
  return true;
}

void WorkTracker::mark_watched(const CallPtr& call, bool has_started) {
  if (!std::exchange(call->is_watched, true) && has_started) notify_pool(call);
}

void WorkTracker::notify_pool(const CallPtr& call) {
  const auto post = [](void* context) {
    const std::unique_ptr<CallbackPool::Task> task(static_cast<CallbackPool::Task*>(context));
    CallbackPool::instance().post(std::move(*task));
  };
  // A call that ended as it started may still be behind others, and finishes after them.
  auto* task = new CallbackPool::Task(
      [self = shared_from_this(), call] { self->await(call, Clock::time_point::max()); });
  if (call->request() == nullptr || huddle_notify(call->request(), post, task) != HUDDLE_OK) {
    post(task);
  }
}

void WorkTracker::hold_next_collective(std::shared_future<void> event) {
  const std::lock_guard lock(mutex_);
  holds_.push_back({std::this_thread::get_id(), std::move(event)});
}

void WorkTracker::wait_for_holds() {
  for (;;) {
    std::unique_lock lock(mutex_);
    const auto mine = std::find_if(holds_.begin(), holds_.end(), [](const Hold& hold) {
      return hold.thread == std::this_thread::get_id();
    });
    if (mine == holds_.end()) return;
    const std::shared_future<void> event = mine->event;
    holds_.erase(mine);
    lock.unlock();
    while (event.wait_for(kSignalInterval) != std::future_status::ready) handle_signals();
  }
}

std::vector<WorkTracker::CallPtr> WorkTracker::pending() {
  const std::lock_guard lock(mutex_);
  std::vector<CallPtr> calls(collectives_.begin(), collectives_.end());
  calls.insert(calls.end(), p2p_calls_.begin(), p2p_calls_.end());
  return calls;
}

void WorkTracker::abort() {
  if (is_inherited()) return;
  std::unique_lock lock(mutex_);
  const std::shared_ptr<huddle_group> group = group_;
  lock.unlock();
  if (!group) return;
  // Its status is also that of the calls that it ends.
  huddle_abort(group.get());
  for (const CallPtr& call : pending()) await(call, Clock::time_point::max());
}

void WorkTracker::close() {
  if (is_inherited()) return;
  // Callbacks may submit more meanwhile.
  for (std::vector<CallPtr> calls = pending(); true; calls = pending()) {
    std::unique_lock lock(mutex_);
    if (collectives_.empty() && p2p_calls_.empty()) {
      if (group_) health_at_close_ = huddle_check(group_.get());
      const std::shared_ptr<huddle_group> group = std::move(group_);
      lock.unlock();
      return;
    }
    // What a waiter gave up on, and a receive, may never end. The rest has a partner on its way.
    const bool is_stuck = std::any_of(calls.begin(), calls.end(),
                                      [](const CallPtr& it) { return it->has_wait_timed_out; });
    lock.unlock();
    for (const CallPtr& call : calls) {
      const bool is_due = !is_stuck && call->kind() != OpKind::kReceive;
      if (is_due) await(call, Clock::time_point::max());
    }
    const Clock::time_point deadline = Clock::now() + kReceiveGrace;
    for (const CallPtr& call : calls) {
      if (!await(call, deadline)) abort();
    }
  }
}

void WorkTracker::abort_awaited() {
  abort_where_pending([](const CallPtr& call) { return bool(call->on_done); });
}

void WorkTracker::abort_busy() {
  abort_where_pending([](const CallPtr& /*call*/) { return true; });
}

void WorkTracker::abort_where_pending(bool (*matches)(const CallPtr&)) {
  Registry& registry = per_process<Registry>();
  std::unique_lock lock(registry.mutex);
  const std::vector<std::weak_ptr<WorkTracker>> trackers = registry.trackers;
  lock.unlock();
  for (const auto& weak : trackers) {
    const std::shared_ptr<WorkTracker> tracker = weak.lock();
    if (!tracker) continue;
    const std::vector<CallPtr> calls = tracker->pending();
    std::unique_lock its_lock(tracker->mutex_);
    const bool has_match = std::any_of(calls.begin(), calls.end(), matches);
    its_lock.unlock();
    if (has_match) tracker->abort();
  }
}

}  // namespace huddle::pytorch
