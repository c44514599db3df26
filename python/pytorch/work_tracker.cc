#include "python/pytorch/work_tracker.h"

#include <algorithm>

#include "python/pytorch/callback_pool.h"
#include "python/pytorch/culprits.h"
#include "python/pytorch/process.h"

namespace huddle::pytorch {
namespace {

using namespace std::chrono_literals;

/// How long `drain` waits for a call that may never end, before it aborts the group. Aborting at
/// once could fail a last collective that other nodes are still completing.
constexpr auto kReceiveGrace = 1s;
/// A send gets longer, because another rank may still want its data.
constexpr auto kSendGrace = 10s;

bool is_any_call(const TensorCall* /*call*/) { return true; }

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
  return c10::str("group \"", identity_.shown_name(), "\" of ",
                  list_global_ranks(identity_.members));
}

huddle_status WorkTracker::health() {
  if (is_inherited()) return HUDDLE_ERROR_ABORTED;
  const std::lock_guard lock(group_mutex_);
  return group_ ? huddle_check(group_.get()) : HUDDLE_ERROR_ABORTED;
}

std::optional<Failure> WorkTracker::submit(const CallPtr& call) {
  const std::lock_guard lock(group_mutex_);
  return start(*call, /*is_run=*/false);
}

std::optional<Failure> WorkTracker::run(const CallPtr& call) {
  if (!call->is_plain()) call->keep_submitter_state();
  {
    const std::lock_guard lock(group_mutex_);
    if (std::optional<Failure> refusal = start(*call, /*is_run=*/true)) return refusal;
    if (!call->has_hooks) finish_if_ended(*call);
  }
  if (!call->is_done()) await(call, Clock::time_point::max());
  return std::nullopt;
}

std::optional<Failure> WorkTracker::start(TensorCall& call, bool is_run) {
  if (!group_) {
    finish(call, Failure{HUDDLE_ERROR_ABORTED, title() + " has been reconfigured"});
    return call.failure();
  }
  call.tracker = this;
  {
    const std::lock_guard lock(calls_mutex_);
    // The library's fast path takes no hooks. But only hooks make a copy wait for earlier calls.
    const bool can_start_now = call.is_plain() && (!call.copies() || pending_collectives_ == 0);
    call.has_hooks = call.is_collective() && !(is_run && can_start_now);
    add_pending(call);
  }
  const huddle_status status =
      call.has_hooks ? enqueue(call) : call.start(group_.get(), &call.request);
  std::optional<Failure> refusal = Failure::last(status);
  if (refusal && !call.is_done()) finish(call, refusal);
  return refusal;
}

huddle_status WorkTracker::enqueue(TensorCall& call) {
  const std::vector<huddle_range> ranges = call.copied_ranges();
  const huddle_hooks hooks{.struct_size = sizeof(huddle_hooks),
                           .context = &call,
                           .start = start_hook,
                           .finish = finish_hook,
                           .ranges = ranges.data(),
                           .range_count = ranges.size()};
  return huddle_enqueue(group_.get(), &hooks, &call.request);
}

void WorkTracker::add_pending(TensorCall& call) {
  pending_.push_back(&call);
  call.pending_index = pending_.size() - 1;
  if (call.is_collective()) ++pending_collectives_;
}

void WorkTracker::remove_pending(TensorCall& call) {
  if (!call.pending_index) return;
  pending_[*call.pending_index] = pending_.back();
  pending_.back()->pending_index = call.pending_index;
  pending_.pop_back();
  call.pending_index.reset();
  if (call.is_collective()) --pending_collectives_;
}

void WorkTracker::start_hook(void* context, huddle_request** slot) {
  const auto allowed = exit_lock::share();
  auto& call = *static_cast<TensorCall*>(context);
  call.start(call.tracker->group_.get(), slot);
}

void WorkTracker::finish_hook(void* context, huddle_status status, int culprit,
                              const char* message) {
  const auto allowed = exit_lock::share();
  auto& call = *static_cast<TensorCall*>(context);
  call.tracker->finish(
      call, status == HUDDLE_OK ? std::nullopt : std::optional(Failure{status, message, culprit}));
}

void WorkTracker::finish(TensorCall& call, std::optional<Failure> failure) {
  if (failure) note_culprit(*failure, identity_);
  call.finish(std::move(failure));
  const std::lock_guard lock(calls_mutex_);
  remove_pending(call);
  if (call.is_abandoned) keep_failure(call);
  std::function<void()> on_result = std::exchange(call.on_result, nullptr);
  std::function<void()> on_done = std::exchange(call.on_done, nullptr);
  // From here on, another thread may destroy the call.
  call.mark_done();
  if (on_result) CallbackPool::instance().post(std::move(on_result));
  if (on_done) CallbackPool::instance().post(std::move(on_done));
}

void WorkTracker::finish_if_ended(TensorCall& call) {
  if (call.is_done()) return;
  int has_ended = 0;
  const huddle_status status = huddle_test(call.request, &has_ended);
  if (has_ended != 0) finish(call, Failure::last(status));
}

bool WorkTracker::await(const CallPtr& call, Clock::time_point deadline,
                        Interruption interruption) {
  check_not_inherited();
  for (Clock::time_point next_check = Clock::now() + kSignalInterval; !call->is_done();) {
    const Clock::time_point now = Clock::now();
    if (now >= next_check) {
      abort_if_interrupted(interruption);
      if (interruption.has_raised()) deadline = Clock::time_point::max();
      next_check = now + kSignalInterval;
    }
    const auto left = std::clamp(deadline, now, next_check) - now;
    if (left > 0s) CallbackPool::yield_turn();
    if (!call->await(std::chrono::ceil<std::chrono::milliseconds>(left))) {
      if (now >= deadline) break;
    } else if (!call->has_hooks) {
      const std::lock_guard lock(group_mutex_);
      finish_if_ended(*call);
    }
  }
  interruption.throw_if_raised();
  return call->is_done();
}

void WorkTracker::abort_if_interrupted(Interruption& interruption) {
  interruption.check();
  if (!interruption.must_give_up()) return;
  // Only an abort keeps the tensors from being written after the wait has raised.
  abort();
  interruption.throw_if_raised();
}

void WorkTracker::note_wait_timeout(TensorCall& call) {
  const std::lock_guard lock(calls_mutex_);
  call.has_wait_timed_out = true;
}

void WorkTracker::abandon(TensorCall& call) {
  const std::lock_guard lock(calls_mutex_);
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
  const std::lock_guard lock(calls_mutex_);
  has_unreported_failure_ = false;
  return std::exchange(unreported_failure_, std::nullopt);
}

bool WorkTracker::watch(const CallPtr& call, std::function<void()> on_done) {
  check_not_inherited();
  {
    const std::lock_guard lock(calls_mutex_);
    if (call->is_done()) return false;
    if (on_done) call->on_done = std::move(on_done);
    if (std::exchange(call->is_watched, true)) return true;
  }
  const auto post = [](void* context) {
    const std::unique_ptr<CallbackPool::Task> task(static_cast<CallbackPool::Task*>(context));
    CallbackPool::instance().post(std::move(*task));
  };
  // The task finishes a send or a receive. For a collective it only releases the call, which must
  // happen in the pool because freeing a tensor may take the GIL.
  auto* task = new CallbackPool::Task(
      [self = shared_from_this(), call] { self->await(call, Clock::time_point::max()); });
  if (huddle_notify(call->request, post, task) != HUDDLE_OK) post(task);
  return true;
}

bool WorkTracker::post_when_done(TensorCall& call, std::function<void()> task) {
  const std::lock_guard lock(calls_mutex_);
  if (call.is_done()) return false;
  call.on_result = std::move(task);
  return true;
}

std::function<void()> WorkTracker::take_back_task(TensorCall& call) {
  const std::lock_guard lock(calls_mutex_);
  return std::exchange(call.on_result, nullptr);
}

std::vector<WorkTracker::CallPtr> WorkTracker::pending() {
  // With the group's mutex too, because a call has no request until its submission is over.
  const std::lock_guard lock(group_mutex_);
  const std::lock_guard calls_lock(calls_mutex_);
  std::vector<CallPtr> calls;
  calls.reserve(pending_.size());
  for (TensorCall* call : pending_) calls.push_back(call->shared_from_this());
  return calls;
}

bool WorkTracker::any_pending(Predicate matches) {
  const std::lock_guard lock(calls_mutex_);
  return std::any_of(pending_.begin(), pending_.end(), matches);
}

void WorkTracker::abort() {
  if (is_inherited()) return;
  std::unique_lock lock(group_mutex_);
  const std::shared_ptr<huddle_group> group = group_;
  lock.unlock();
  if (!group) return;
  // If this fails, the calls that it ends report the same error.
  huddle_abort(group.get());
  for (const CallPtr& call : pending()) await(call, Clock::time_point::max());
}

void WorkTracker::drain() {
  if (is_inherited()) return;
  // This repeats because callbacks may submit more calls meanwhile.
  for (std::vector<CallPtr> calls; !(calls = pending()).empty();) {
    // A send or a receive may never end, and neither may anything once a wait has timed out. Other
    // calls can count on the other ranks to do their part.
    if (!any_pending([](const TensorCall* call) { return call->has_wait_timed_out; })) {
      const Clock::time_point sends_deadline = Clock::now() + kSendGrace;
      for (const CallPtr& call : calls) {
        if (call->is_collective()) await(call, Clock::time_point::max());
        if (call->kind() == OpKind::kSend) await(call, sends_deadline);
      }
    }
    const Clock::time_point deadline = Clock::now() + kReceiveGrace;
    for (const CallPtr& call : calls) {
      if (!await(call, deadline)) abort();
    }
  }
}

void WorkTracker::close() {
  for (;;) {
    drain();
    std::unique_lock lock(group_mutex_);
    if (any_pending(is_any_call)) continue;
    const std::shared_ptr<huddle_group> group = std::move(group_);
    lock.unlock();
    return;
  }
}

void WorkTracker::close_quickly() {
  if (is_inherited()) return;
  const Clock::time_point deadline = Clock::now() + kReceiveGrace;
  for (const CallPtr& call : pending()) {
    if (!await(call, deadline)) abort();
  }
  // Leaving may wait for a node that is silent. Aborting would not, but would fail the sends that
  // other ranks are still making among themselves.
  start_thread("huddle-leave", [self = shared_from_this()] { self->close(); });
}

void WorkTracker::abort_awaited() {
  abort_where_pending([](const TensorCall* call) { return bool(call->on_done); });
}

void WorkTracker::abort_busy() { abort_where_pending(is_any_call); }

void WorkTracker::close_idle() {
  for (const auto& weak : all()) {
    const std::shared_ptr<WorkTracker> tracker = weak.lock();
    if (tracker && !tracker->any_pending(is_any_call)) tracker->close();
  }
}

std::vector<std::weak_ptr<WorkTracker>> WorkTracker::all() {
  Registry& registry = per_process<Registry>();
  const std::lock_guard lock(registry.mutex);
  return registry.trackers;
}

void WorkTracker::abort_where_pending(Predicate matches) {
  for (const auto& weak : all()) {
    const std::shared_ptr<WorkTracker> tracker = weak.lock();
    if (tracker && tracker->any_pending(matches)) tracker->abort();
  }
}

}  // namespace huddle::pytorch
