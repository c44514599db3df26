#include "python/pytorch/work.h"

#include <c10/core/StreamGuard.h>

#include "python/pytorch/callback_pool.h"
#include "python/pytorch/cuda_driver.h"
#include "python/pytorch/interpreter.h"

namespace huddle::pytorch {
namespace {

using c10::ivalue::Future;

/// Copies the list of inputs only if a profiler will use it.
std::optional<std::vector<at::Tensor>> if_profiled(at::TensorList inputs) {
  return at::hasCallbacks() ? std::optional(inputs.vec()) : std::nullopt;
}

}  // namespace

/// The future of `get_future_result`, through which the flight recorder learns that a call is over.
/// It does not own the Work, so that a dropped handle still counts as dropped.
class Work::ResultFuture {
 public:
  explicit ResultFuture(Calls calls) : calls_(std::move(calls)) {}

  const c10::intrusive_ptr<Future>& future() const { return future_; }

  /// The calls must be done. Any thread may call this, any number of times.
  void complete() {
    if (is_completing_.exchange(true)) return;
    c10d::WorkResult result = c10d::WorkResult::SUCCESS;
    for (const WorkTracker::CallPtr& call : calls_) {
      if (!call->failure()) continue;
      result = call->failure()->status == HUDDLE_ERROR_TIMEOUT ? c10d::WorkResult::TIMEOUT
                                                               : c10d::WorkResult::COMM_ERROR;
      break;
    }
    future_->markCompleted(c10::IValue(static_cast<std::int64_t>(result)));
  }

 private:
  const Calls calls_;
  const c10::intrusive_ptr<Future> future_ = c10::make_intrusive<Future>(c10::AnyEnumType::get());
  std::atomic<bool> is_completing_ = false;
};

Work::Work(std::shared_ptr<WorkTracker> tracker, int rank, c10d::OpType type, const char* title,
           std::uint64_t number, at::TensorList inputs, TensorLists results)
    : WorkBase(rank, type, title, if_profiled(inputs)),
      tracker_(std::move(tracker)),
      title_(title),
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

void Work::submit(Calls calls) {
  const WithoutGil released;
  tracker_->check_not_inherited();
  calls_ = std::move(calls);
  const bool is_collective = calls_.back()->is_collective();
  const bool needs_turn = is_collective && tracker_->hook_order().applies();
  const bool runs_now = calls_.size() == 1 && calls_.back()->wait_follows() && !needs_turn;
  if (!runs_now) {
    for (const WorkTracker::CallPtr& call : calls_) call->keep_submitter_state();
  }
  if (needs_turn) {
    is_deferred_ = true;
    return tracker_->hook_order().submit_in_turn(
        [self = c10::intrusive_ptr<Work>::reclaim_copy(this)] { self->submit_in_turn(); });
  }
  if (const std::optional<Failure> refusal =
          runs_now ? tracker_->run(calls_.back()) : submit_calls()) {
    is_reported_ = true;
    fail(refusal->message);
  }
  // A profile should show when the call ended, not when somebody came to wait for it. But
  // watching a send or a receive would start its timeout.
  if (recordFunctionEndCallback_ && is_collective) record_outcome_when_done();
}

std::optional<Failure> Work::submit_calls() {
  std::optional<Failure> first_refusal;
  for (const WorkTracker::CallPtr& call : calls_) {
    std::optional<Failure> refusal = tracker_->submit(call);
    if (!first_refusal) first_refusal = std::move(refusal);
  }
  return first_refusal;
}

void Work::submit_in_turn() {
  // A refusal is the outcome of its call too, so the wait reports it.
  submit_calls();
  std::unique_lock lock(mutex_);
  is_deferred_ = false;
  const bool is_watched = future_ || recordFunctionEndCallback_;
  lock.unlock();
  cv_.notify_all();
  if (is_watched && !record_outcome_when_done()) CallbackPool::instance().post(completion());
}

bool Work::await(WorkTracker::Clock::time_point deadline) {
  using Clock = WorkTracker::Clock;
  tracker_->check_not_inherited();
  if (calls_.back()->is_done()) return true;
  Interruption interruption;
  std::unique_lock lock(mutex_);
  while (is_deferred_) {
    const Clock::time_point now = Clock::now();
    if (now >= deadline && !interruption.has_raised()) return false;
    CallbackPool::yield_turn();
    cv_.wait_until(
        lock, now < deadline ? std::min(deadline, now + kSignalInterval) : now + kSignalInterval);
    lock.unlock();
    tracker_->abort_if_interrupted(interruption);
    lock.lock();
  }
  lock.unlock();
  return tracker_->await(calls_.back(), deadline, interruption);
}

void Work::await_end() {
  tracker_->check_not_inherited();
  TensorCall& last = *calls_.back();
  if (last.is_done()) return;
  const std::function<void()> task = tracker_->take_back_task(last);
  try {
    await(WorkTracker::Clock::time_point::max());
  } catch (const std::exception&) {
    if (task && !tracker_->post_when_done(last, task)) CallbackPool::instance().post(task);
    throw;
  }
}

void Work::record_outcome() {
  std::call_once(outcome_recorded_, [this] {
    for (const WorkTracker::CallPtr& call : calls_) {
      if (call->failure()) return finish(backend_error(call->failure()->message));
    }
    finish();
  });
  std::unique_lock lock(mutex_);
  const std::shared_ptr<ResultFuture> result = result_future_;
  lock.unlock();
  if (result) result->complete();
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

std::function<void()> Work::completion() {
  return [self = c10::intrusive_ptr<Work>::reclaim_copy(this)] {
    self->record_outcome();
    self->complete_future();
  };
}

bool Work::record_outcome_when_done() { return tracker_->watch(calls_.back(), completion()); }

c10::intrusive_ptr<Future> Work::future() const {
  const std::lock_guard lock(mutex_);
  return future_;
}

bool Work::isCompleted() {
  const WithoutGil released;
  if (!await(WorkTracker::Clock::time_point())) return false;
  record_outcome();
  const auto pending_future = future();
  return !pending_future || pending_future->completed();
}

bool Work::wait(std::chrono::milliseconds timeout) {
  const WithoutGil released;
  constexpr std::chrono::hours kCentury{24 * 365 * 100};
  calls_.back()->outlast(timeout);
  if (timeout <= kNoTimeout || timeout > kCentury) {
    await_end();
  } else if (!await(WorkTracker::Clock::now() + timeout)) {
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
  if (calls_.back()->is_collective()) turn_ = HookTurn::current();
  if (is_deferred_) return made;
  lock.unlock();

  if (!record_outcome_when_done()) completion()();
  return made;
}

c10::intrusive_ptr<Future> Work::getFutureResult() {
  const WithoutGil released;
  std::unique_lock lock(mutex_);
  if (result_future_) return result_future_->future();
  const auto result = result_future_ = std::make_shared<ResultFuture>(calls_);
  lock.unlock();

  // The wait completes the result of a blocking call, and as on Gloo, that of a send or a receive.
  TensorCall& last = *calls_.back();
  const bool is_left_to_the_wait = last.wait_follows() || !last.is_collective();
  const bool is_pending = is_left_to_the_wait
                              ? !last.is_done()
                              : tracker_->post_when_done(last, [result] { result->complete(); });
  if (!is_pending) result->complete();
  return result->future();
}

void Work::complete_future() {
  std::unique_lock lock(mutex_);
  if (!future_ || std::exchange(is_completing_future_, true)) return;
  const HookTurn::Scope turn(std::move(turn_));
  lock.unlock();

  std::optional<at::ThreadLocalStateGuard> state;
  if (const at::ThreadLocalState* submitter = calls_.back()->submitter()) state.emplace(*submitter);
  const RelaxedCapture relaxed(calls_.back()->result_stream().has_value());
  const c10::OptionalStreamGuard on_stream(calls_.back()->result_stream());
  if (const std::exception_ptr error = report()) {
    future_->setError(error);
  } else if (results_.size() > 1) {
    future_->markCompleted(c10::IValue(results_));
  } else {
    future_->markCompleted(c10::IValue(result()));
  }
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
