#pragma once

#include <ATen/core/ivalue.h>

#include <torch/csrc/distributed/c10d/Work.hpp>

#include "python/native/work_tracker.h"

namespace huddle::pytorch {

/// One function of c10d::Backend.
struct OpInfo {
  /// As profiles show it: "huddle:all_reduce".
  const char* title;
  c10d::OpType type;
  OpKind kind;
};

using TensorLists = std::vector<std::vector<at::Tensor>>;

/// What PyTorch holds of a submission: one call, or one for each dtype of a coalesced list.
class Work final : public c10d::Work {
 public:
  /// A future gives `results` as a list of lists if there are several, and else as one list.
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
  /// Once the calls are done: records their outcome, and ends the entry in the profile.
  void conclude();
  /// Has the relay conclude the work and complete the future, unless the calls are done already.
  bool conclude_in_background();
  void complete_future();
  /// What to tell the program, once the work is concluded. It is null after a success.
  std::exception_ptr report();
  c10::intrusive_ptr<c10::ivalue::Future> future() const;

  const std::shared_ptr<WorkTracker> tracker_;
  const char* const title_;
  const std::uint64_t number_;
  const TensorLists results_;
  /// They finish in this order.
  std::vector<WorkTracker::CallPtr> calls_;
  std::once_flag concluded_;
  /// Whether the program has been told how the calls have ended.
  std::atomic<bool> is_reported_ = false;

  // The base class's mutex guards these.
  c10::intrusive_ptr<c10::ivalue::Future> future_;
  bool is_completing_future_ = false;
  std::optional<std::promise<void>> callbacks_ran_;
};

}  // namespace huddle::pytorch
