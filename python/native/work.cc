#include "python/native/work.h"

#include <c10/core/StreamGuard.h>

#include "python/native/callback_pool.h"
#include "python/native/interpreter.h"

namespace huddle::pytorch {
namespace {

using c10::ivalue::Future;

/// Copies the list of inputs only if a profiler will use it.
std::optional<std::vector<at::Tensor>> if_profiled(const std::vector<at::Tensor>& inputs) {
  return at::hasCallbacks() ? std::optional(inputs) : std::nullopt;
}

}  // namespace

Work::Work(std::shared_ptr<WorkTracker> tracker, int rank, const OpInfo& op, std::uint64_t number,
           const std::vector<at::Tensor>& inputs, TensorLists results)
    : c10d::Work(rank, op.type, op.title, if_profiled(inputs)),
      tracker_(std::move(tracker)),
      title_(op.title),
      number_(number),
      results_(std::move(results)) {}

// NOLINTNEXTLINE(bugprone-exception-escape): the tracker is owned, so shared_from_this succeeds.
Work::~Work() {
  if (tracker_->is_inherited()) return;
  for (const WorkTracker::CallPtr& call : calls_) {
    if (call->is_done() && !call->failure()) continue;
    const WithoutGil released;
    if (call->is_collective() && !is_reported_) tracker_->abandon(*call);
    tracker_->watch(call);
  }
}

void Work::submit(std::vector<WorkTracker::CallPtr> calls) {
  const WithoutGil released;
  std::optional<Failure> first_refusal;
  // A call must not lose its owner once it is submitted.
  calls_.reserve(calls.size());
  for (WorkTracker::CallPtr& call : calls) {
    std::optional<Failure> refusal = tracker_->submit(call);
    if (!first_refusal) first_refusal = std::move(refusal);
    calls_.push_back(std::move(call));
  }
  if (first_refusal) {
    is_reported_ = true;
    fail(first_refusal->message);
  }
  // A profile should show when the call ended, not when somebody came to wait for it. But
  // watching a send or a receive would start its timeout.
  if (recordFunctionEndCallback_ && calls_.back()->is_collective()) record_outcome_when_done();
}

void Work::record_outcome() {
  std::call_once(outcome_recorded_, [this] {
    for (const WorkTracker::CallPtr& call : calls_) {
      if (call->failure()) return finish(backend_error(call->failure()->message));
    }
    finish();
  });
}

std::exception_ptr Work::report() {
  if (!is_reported_.exchange(true) && calls_.back()->is_collective() && !exception()) {
    if (const std::optional<Failure> earlier = tracker_->take_unreported_failure()) {
      // The earlier failure becomes this work's outcome, so that its future and its waits agree.
      const std::lock_guard lock(mutex_);
      exception_ = backend_error(earlier->message);
    }
  }
  return exception();
}

bool Work::record_outcome_when_done() {
  return tracker_->watch(calls_.back(), [self = c10::intrusive_ptr<Work>::reclaim_copy(this)] {
    self->record_outcome();
    self->complete_future();
  });
}

c10::intrusive_ptr<Future> Work::future() const {
  const std::lock_guard lock(mutex_);
  return future_;
}

bool Work::isCompleted() {
  const WithoutGil released;
  if (!tracker_->await(calls_.back(), WorkTracker::Clock::time_point())) return false;
  record_outcome();
  const auto pending_future = future();
  return !pending_future || pending_future->completed();
}

bool Work::wait(std::chrono::milliseconds timeout) {
  const WithoutGil released;
  constexpr std::chrono::hours kCentury{24 * 365 * 100};
  const auto deadline = timeout <= kNoTimeout || timeout > kCentury
                            ? WorkTracker::Clock::time_point::max()
                            : WorkTracker::Clock::now() + timeout;
  calls_.back()->outlast(timeout);
  if (!tracker_->await(calls_.back(), deadline)) {
    tracker_->note_wait_timeout(*calls_.back());
    fail(c10::str("the wait for ", title_, " in ", tracker_->title(), " timed out after ",
                  std::chrono::duration<double>(timeout).count(), " s. The call is still pending"));
  }
  record_outcome();
  if (const auto pending_future = future(); pending_future && !pending_future->completed()) {
    CallbackPool::yield_turn();
    pending_future->wait();
  }
  if (const std::exception_ptr error = report()) std::rethrow_exception(error);
  synchronize();
  return true;
}

c10::intrusive_ptr<Future> Work::getFuture() {
  const bool in_hook = calls_.back()->is_collective() && in_python_comm_hook();
  const WithoutGil released;
  ctrl_c::watch();
  // A callback that takes a future is likely to wait for it.
  CallbackPool::yield_turn();

  std::unique_lock lock(mutex_);
  if (future_) return future_;
  c10::TypePtr type = c10::ListType::ofTensors();
  if (results_.size() > 1) type = c10::ListType::create(type);
  // A future that knows its device synchronises the streams of its waiters and callbacks.
  std::vector<c10::Device> devices;
  if (const auto stream = calls_.back()->result_stream()) devices.push_back(stream->device());
  auto made = future_ = c10::make_intrusive<Future>(std::move(type), std::move(devices));
  // DDP hooks such as PowerSGD issue collectives from callbacks, while the backward pass issues the
  // next bucket's collective. All ranks must issue them in one order, so the callbacks go first.
  if (in_hook) tracker_->hold_next_collective(callbacks_ran_.emplace().get_future().share());
  lock.unlock();

  if (!record_outcome_when_done()) {
    record_outcome();
    complete_future();
  }
  return made;
}

void Work::complete_future() {
  std::unique_lock lock(mutex_);
  if (!future_ || std::exchange(is_completing_future_, true)) return;
  lock.unlock();

  const at::ThreadLocalStateGuard state(calls_.back()->submitter());
  const c10::OptionalStreamGuard on_stream(calls_.back()->result_stream());
  if (const std::exception_ptr error = report()) {
    future_->setError(error);
  } else if (results_.size() > 1) {
    future_->markCompleted(c10::IValue(results_));
  } else {
    future_->markCompleted(c10::IValue(result()));
  }
  if (callbacks_ran_) callbacks_ran_->set_value();
}

std::vector<at::Tensor> Work::result() {
  if (!calls_.back()->is_done()) fail(c10::str(title_, " has no result yet: wait for it first"));
  for (const WorkTracker::CallPtr& call : calls_) {
    if (!call->failure()) continue;
    is_reported_ = true;
    fail(call->failure()->message);
  }
  std::vector<at::Tensor> all;
  for (const auto& list : results_) all.insert(all.end(), list.begin(), list.end());
  return all;
}

int Work::sourceRank() const {
  const TensorCall& call = *calls_.back();
  if (call.kind() != OpKind::kReceive || !call.is_done() || call.failure()) {
    fail("only a receive that has succeeded has a source rank");
  }
  return call.sender;
}

void Work::abort() {
  const WithoutGil released;
  tracker_->abort();
}

}  // namespace huddle::pytorch
