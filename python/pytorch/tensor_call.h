#pragma once

#include <ATen/ThreadLocalState.h>
#include <huddle/huddle.h>

#include <atomic>
#include <chrono>
#include <functional>
#include <list>
#include <memory>
#include <optional>

#include "python/pytorch/autograd.h"
#include "python/pytorch/errors.h"
#include "python/pytorch/operand.h"
#include "python/pytorch/streams.h"

namespace huddle::pytorch {

/// The kinds of call in the C API. Each includes its v form and its coalesced form.
enum class OpKind {
  kAllreduce,
  kReduce,
  kBroadcast,
  kAllgather,
  kGather,
  kScatter,
  kReduceScatter,
  kAlltoall,
  kBarrier,
  kSend,
  kReceive,
};

/// The arguments that every call of the C API takes.
struct CommonArgs {
  huddle_group* group;
  const huddle_call_options* options;
  huddle_request** request;
};

class WorkTracker;

/// One call of the C API on tensors, with the copies that come before and after it. It is described
/// on the submitter's thread, and may be started and finished on any other.
class TensorCall : public std::enable_shared_from_this<TensorCall> {
 public:
  TensorCall(OpKind kind, std::int64_t timeout_ms);
  TensorCall(const TensorCall&) = delete;
  ~TensorCall();

  // These functions describe the call.

  /// Must be called before any operand is added, if the tensors are not on the CPU.
  void set_device(at::Device device, GroupStreams& streams);
  /// Each of these three adds a buffer that consists of `parts`. The call owns the result.
  const Operand* reads(at::TensorList parts, at::ScalarType dtype);
  const Operand* writes(at::TensorList parts, at::ScalarType dtype);
  const Operand* updates(at::TensorList parts, at::ScalarType dtype);
  /// Declares a sparse tensor, whose memory the call replaces. `store` runs if the call succeeds.
  void replaces(const at::Tensor& tensor, std::function<void()> store);
  /// Makes `copy` get the value that `result` has after the call.
  void mirrors(const at::Tensor& result, const at::Tensor& copy);
  /// `prepare` runs before the operands are read. It may use the tensors of `mirrors`.
  void set_preparation(std::function<void()> prepare) { prepare_ = std::move(prepare); }
  /// Must be called after all checks of the arguments, since it changes the tensor's history.
  void tell_autograd_of_write(const at::Tensor& tensor, const Derivative& derivative = {});
  /// Copies all operands if any of them overlap, which the coalesced forms do not allow.
  void keep_operands_apart();
  /// Has the library use the tensors of each list where they are, if it can. Every list must have
  /// one tensor for each rank, and all operands must have been added.
  void pass_lists_by_block();
  void set_wait_follows() { options_.flags |= HUDDLE_CALL_WAIT_FOLLOWS; }
  bool wait_follows() const { return (options_.flags & HUDDLE_CALL_WAIT_FOLLOWS) != 0; }
  void set_scale(double scale) { options_.scale = scale; }
  /// `issue` makes the C call. It runs once the operands have their `data`.
  void set_issuer(std::function<huddle_status(CommonArgs)> issue) { issuer_ = std::move(issue); }
  /// Records a bad argument. The call is still made, so that a collective fails on every rank.
  void refuse(std::string mistake);
  /// Keeps this thread's PyTorch state, such as its grad mode, for the call's copies and for its
  /// future's callbacks. Only a plain call that has ended when its submitter goes on needs none.
  void keep_submitter_state();

  // These functions run the call.

  OpKind kind() const { return kind_; }
  std::chrono::milliseconds timeout() const {
    return std::chrono::milliseconds(std::max<std::int64_t>(options_.timeout_ms, 0));
  }
  bool is_collective() const { return kind_ != OpKind::kSend && kind_ != OpKind::kReceive; }
  /// Whether it has valid arguments on the CPU, and needs none of PyTorch's operations.
  bool is_plain() const { return !needs_pytorch_ && !point_ && !mistake_; }
  bool copies() const { return copies_; }
  /// The tensors' memory, if this is a collective that copies any of it. The library sees only the
  /// copies, and needs these ranges to order the call against others on the same tensors.
  std::vector<huddle_range> copied_ranges() const;
  /// Copies the inputs that need it, and makes the C call with `slot` as its request.
  huddle_status start(huddle_group* group, huddle_request** slot);
  /// Returns whether the C call has ended in time. Any thread may call this, with no lock.
  bool await(std::chrono::milliseconds timeout) const;
  /// Keeps a send or a receive from timing out before a wait of this length does, as on Gloo.
  void outlast(std::chrono::milliseconds wait) const;
  /// Once the C call has ended: stores the results, unless it failed, and frees the copies.
  void finish(std::optional<Failure> failure);

  void mark_done() { done_.store(true, std::memory_order_release); }
  bool is_done() const { return done_.load(std::memory_order_acquire); }
  /// Valid once the call is done.
  const std::optional<Failure>& failure() const { return failure_; }
  /// Null unless `keep_submitter_state` has been called.
  const at::ThreadLocalState* submitter() const { return submitter_.get(); }
  /// For CUDA tensors, a stream that is idle once the call is done.
  std::optional<c10::Stream> result_stream() const;

  /// For a receive: the rank that sent the data.
  int sender = -1;

  // The tracker sets these when it submits the call.
  WorkTracker* tracker = nullptr;
  /// Null if the library refused the call at once.
  huddle_request* request = nullptr;
  /// Whether the library's hooks start and finish the call. If not, a thread that awaits it does.
  bool has_hooks = false;

  // The tracker's `calls_mutex_` guards these.
  /// The call's index among the tracker's pending calls, while it is one of them.
  std::optional<std::size_t> pending_index;
  /// A task is arranged that keeps the call alive until it is done.
  bool is_watched = false;
  bool has_wait_timed_out = false;
  /// Its Work has been destroyed, so nobody can ask how it ended.
  bool is_abandoned = false;
  /// Runs in the callback pool once the call is done.
  std::function<void()> on_done;
  /// Runs there just before `on_done`.
  std::function<void()> on_result;

 private:
  const Operand* add(at::TensorList parts, at::ScalarType dtype, Operand::Use use);
  std::vector<huddle_range> operand_ranges() const;
  /// Runs tensor operations as the submitter would, but unseen by autograd and by Python modes.
  void as_submitter(std::optional<c10::Stream> stream, const auto& work) const;
  void store_results();

  const OpKind kind_;
  std::unique_ptr<const at::ThreadLocalState> submitter_;
  at::Device device_ = at::kCPU;
  std::optional<StreamPoint> point_;
  huddle_call_options options_ = HUDDLE_CALL_OPTIONS_INIT;
  std::list<Operand> operands_;
  /// Whether any tensor is copied before or after the C call.
  bool copies_ = false;
  /// Whether such a copy may take more than `memcpy`.
  bool needs_pytorch_ = false;
  /// Bumped when the call starts and again when it ends, since it may write at any time in between.
  Versions versions_;
  /// The memory that the call uses besides its operands.
  std::vector<huddle_range> other_ranges_;
  std::function<huddle_status(CommonArgs)> issuer_;
  std::function<void()> prepare_;
  std::function<void()> store_;
  /// Each result, and a tensor that gets a copy of it.
  std::vector<std::pair<at::Tensor, at::Tensor>> mirrors_;
  std::optional<std::string> mistake_;

  /// Written before `done_`, and never after.
  std::optional<Failure> failure_;
  std::atomic<bool> done_ = false;
};

}  // namespace huddle::pytorch
