#pragma once

#include <ATen/core/ivalue.h>

#include "python/pytorch/releases.h"
#include "python/pytorch/work_tracker.h"

namespace huddle::pytorch {

/// Describes one function of c10d::Backend.
struct OpInfo {
  /// The name that profiles show, such as "huddle:all_reduce".
  const char* title;
  /// The name that they show when Huddle replaces Gloo.
  const char* gloos_title;
  c10d::OpType type;
  OpKind kind;
};

using TensorLists = std::vector<std::vector<at::Tensor>>;
using Calls = c10::SmallVector<WorkTracker::CallPtr, 1>;

/// PyTorch's handle to a submission, which is one call, or one call for each dtype of a coalesced
/// list.
class Work final : public WorkBase {
 public:
  /// A future's value is `results` if that has several lists, and otherwise its one list.
  Work(std::shared_ptr<WorkTracker> tracker, int rank, c10d::OpType type, const char* title,
       std::uint64_t number, at::TensorList inputs, TensorLists results);
  ~Work() override;

  /// Throws if a call is refused at once. A single call that PyTorch would wait for next is done
  /// when this returns, unless it has to wait for its turn. Its error is still left to `wait`.
  void submit(Calls calls);

  bool isCompleted() override;
  bool wait(std::chrono::milliseconds timeout) override;
  c10::intrusive_ptr<c10::ivalue::Future> getFuture() override;
  c10::intrusive_ptr<c10::ivalue::Future> getFutureResult() override;
  bool hasFutureResult() const override { return true; }
  std::chrono::milliseconds getTimeout() const override { return calls_.back()->timeout(); }
  std::vector<at::Tensor> result() override;
  int sourceRank() const override;
  std::uint64_t getSequencenumber() const override { return number_; }
  void abort() override;

 private:
  class ResultFuture;

  /// Returns the failure of the first call that is refused at once.
  std::optional<Failure> submit_calls();
  /// The submission that HookOrder runs, now or later.
  void submit_in_turn();
  /// Returns whether the calls are done by the deadline.
  bool await(WorkTracker::Clock::time_point deadline);
  /// Like `await` with no deadline, for a caller that calls `record_outcome` next. That completes
  /// the result future, so no thread of the pool need be woken for it.
  void await_end();
  /// Records the outcome of the calls, which must be done, and ends the entry in the profile.
  void record_outcome();
  /// A task that owns the work, records its outcome and completes its future.
  std::function<void()> completion();
  /// Arranges for the callback pool to run `completion`. Returns false, and does nothing, if the
  /// calls are done already.
  bool record_outcome_when_done();
  void complete_future();
  /// Returns the error to give to the program, or null after a success. Call `record_outcome`
  /// first.
  std::exception_ptr report();
  c10::intrusive_ptr<c10::ivalue::Future> future() const;

  const std::shared_ptr<WorkTracker> tracker_;
  const char* const title_;
  const std::uint64_t number_;
  const TensorLists results_;
  /// The calls finish in this order, so the work is done when the last one is.
  Calls calls_;
  std::once_flag outcome_recorded_;
  /// Whether the program has been told how the calls have ended.
  std::atomic<bool> is_reported_ = false;

  // The base class's mutex guards these.
  /// Set while the calls wait for their turn. The base class's `cv_` is notified when they get it.
  bool is_deferred_ = false;
  c10::intrusive_ptr<c10::ivalue::Future> future_;
  bool is_completing_future_ = false;
  /// The turn of the hook that has taken the future, which lasts until its callbacks have run.
  std::shared_ptr<HookTurn> turn_;
  std::shared_ptr<ResultFuture> result_future_;
};

}  // namespace huddle::pytorch
