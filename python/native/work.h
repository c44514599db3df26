#pragma once

#include <ATen/core/ivalue.h>

#include <torch/csrc/distributed/c10d/Work.hpp>

#include "python/native/work_tracker.h"

namespace huddle::pytorch {

/// Describes one function of c10d::Backend.
struct OpInfo {
  /// The name that profiles show, such as "huddle:all_reduce".
  const char* title;
  c10d::OpType type;
  OpKind kind;
};

using TensorLists = std::vector<std::vector<at::Tensor>>;

/// PyTorch's handle to a submission, which is one call, or one call for each dtype of a coalesced
/// list.
class Work final : public c10d::Work {
 public:
  /// A future's value is `results` if that has several lists, and otherwise its one list.
  Work(std::shared_ptr<WorkTracker> tracker, int rank, const OpInfo& op, std::uint64_t number,
       const std::vector<at::Tensor>& inputs, TensorLists results);
  ~Work() override;

  /// Throws if a call is refused at once.
  void submit(std::vector<WorkTracker::CallPtr> calls);

  bool isCompleted() override;
  bool wait(std::chrono::milliseconds timeout) override;
  c10::intrusive_ptr<c10::ivalue::Future> getFuture() override;
  std::vector<at::Tensor> result() override;
  int sourceRank() const override;
  std::uint64_t getSequencenumber() const override { return number_; }
  void abort() override;

 private:
  /// Records the outcome of the calls, which must be done, and ends the entry in the profile.
  void record_outcome();
  /// Arranges for the callback pool to record the outcome and complete the future. Returns false,
  /// and does nothing, if the calls are done already.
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
  std::vector<WorkTracker::CallPtr> calls_;
  std::once_flag outcome_recorded_;
  /// Whether the program has been told how the calls have ended.
  std::atomic<bool> is_reported_ = false;

  // The base class's mutex guards these.
  c10::intrusive_ptr<c10::ivalue::Future> future_;
  bool is_completing_future_ = false;
  std::optional<std::promise<void>> callbacks_ran_;
};

}  // namespace huddle::pytorch
