#include "python/native/tensor_call.h"

#include <ATen/core/LegacyTypeDispatch.h>
#include <c10/core/StreamGuard.h>

#include <algorithm>

#include "python/native/memory.h"

namespace huddle::pytorch {
namespace {

/// With a mistake among the options, the function only gives the error its title.
huddle_status issue_refusal(OpKind kind, CommonArgs args) {
  const huddle_dtype any = HUDDLE_UINT8;
  switch (kind) {
    case OpKind::kAllreduce:
      return huddle_allreduce(args.group, {}, {}, 0, any, HUDDLE_SUM, args.options, args.request);
    case OpKind::kReduce:
      return huddle_reduce(args.group, {}, {}, 0, any, HUDDLE_SUM, 0, args.options, args.request);
    case OpKind::kBroadcast:
      return huddle_broadcast(args.group, {}, {}, 0, any, 0, args.options, args.request);
    case OpKind::kAllgather:
      return huddle_allgather(args.group, {}, {}, 0, any, args.options, args.request);
    case OpKind::kGather:
      return huddle_gather(args.group, {}, {}, 0, any, 0, args.options, args.request);
    case OpKind::kScatter:
      return huddle_scatter(args.group, {}, {}, 0, any, 0, args.options, args.request);
    case OpKind::kReduceScatter:
      return huddle_reduce_scatter(args.group, {}, {}, 0, any, HUDDLE_SUM, args.options,
                                   args.request);
    case OpKind::kAlltoall:
      return huddle_alltoall(args.group, {}, {}, 0, any, args.options, args.request);
    case OpKind::kSend:
      return huddle_send(args.group, {}, 0, any, 0, 0, args.options, args.request);
    case OpKind::kReceive:
      return huddle_recv(args.group, {}, 0, any, 0, 0, nullptr, args.options, args.request);
    case OpKind::kBarrier:
      break;
  }
  return huddle_barrier(args.group, args.options, args.request);
}

/// Follows ranges in the order of their beginnings.
class Sweep {
 public:
  bool clashes(const Range& range) const {
    return range.begin < (range.is_written ? reach_ : written_reach_);
  }
  void pass(const Range& range) {
    reach_ = std::max(reach_, range.end);
    if (range.is_written) written_reach_ = std::max(written_reach_, range.end);
  }

 private:
  std::uintptr_t reach_ = 0;
  std::uintptr_t written_reach_ = 0;
};

}  // namespace

TensorCall::TensorCall(OpKind kind, std::int64_t timeout_ms) : kind_(kind) {
  options_.timeout_ms = timeout_ms;
}

TensorCall::~TensorCall() { huddle_request_free(request_); }

void TensorCall::set_device(at::Device device, GroupStreams& streams) {
  if (device.is_cpu()) return;
  if (!device.is_cuda()) reject("a tensor on ", device);
  device_ = device;
  point_.emplace(streams.on(device));
}

std::optional<c10::Stream> TensorCall::result_stream() const {
  return point_ ? std::optional(point_->outbound()) : std::nullopt;
}

const Operand* TensorCall::add(at::TensorList parts, at::ScalarType dtype, Operand::Use use) {
  const Operand& operand = operands_.emplace_back(parts, dtype, device_, use);
  copies_ |= !operand.is_direct();
  return &operand;
}

const Operand* TensorCall::reads(at::TensorList parts, at::ScalarType dtype) {
  return add(parts, dtype, Operand::Use::kRead);
}

const Operand* TensorCall::writes(at::TensorList parts, at::ScalarType dtype) {
  return add(parts, dtype, Operand::Use::kWritten);
}

const Operand* TensorCall::updates(at::TensorList parts, at::ScalarType dtype) {
  return add(parts, dtype, Operand::Use::kUpdated);
}

void TensorCall::replaces(const at::Tensor& tensor, std::function<void()> store) {
  // Its memory will move, so the tensor itself stands for it.
  const auto identity = reinterpret_cast<std::uintptr_t>(tensor.unsafeGetTensorImpl());
  ranges_ = {{identity, identity + 1, true}};
  store_ = [this, tensor, store = std::move(store)] {
    store();
    if (!point_) return;
    for (const at::Tensor& part : {tensor._indices(), tensor._values()})
      point_->record_on_submitter_stream(part);
  };
  copies_ = true;
}

void TensorCall::tell_autograd_of_write(const at::Tensor& tensor, const Derivative& derivative) {
  record_write(tensor, derivative);
  versions_.add(tensor);
}

void TensorCall::keep_operands_apart() {
  Sweep sweep;
  for (const Range& range : ranges()) {
    if (sweep.clashes(range)) {
      for (Operand& operand : operands_) operand.force_copy();
      copies_ = true;
      return;
    }
    sweep.pass(range);
  }
}

void TensorCall::refuse(std::string mistake) {
  mistake_ = std::move(mistake);
  copies_ = false;
}

const std::vector<Range>& TensorCall::ranges() {
  if (!ranges_.empty()) return ranges_;
  for (const Operand& operand : operands_) operand.add_ranges(ranges_);
  std::sort(ranges_.begin(), ranges_.end(),
            [](const Range& a, const Range& b) { return a.begin < b.begin; });
  return ranges_;
}

bool TensorCall::must_follow(TensorCall& earlier) {
  if (mistake_ || (!copies_ && !earlier.copies_)) return false;
  auto mine = ranges().begin();
  auto theirs = earlier.ranges().begin();
  Sweep my_past;
  Sweep their_past;
  while (mine != ranges_.end() || theirs != earlier.ranges_.end()) {
    if (theirs == earlier.ranges_.end() || (mine != ranges_.end() && mine->begin < theirs->begin)) {
      if (their_past.clashes(*mine)) return true;
      my_past.pass(*mine++);
    } else {
      if (my_past.clashes(*theirs)) return true;
      their_past.pass(*theirs++);
    }
  }
  return false;
}

void TensorCall::as_submitter(std::optional<c10::Stream> stream, const auto& work) const {
  if (!copies_) return work();
  const at::ThreadLocalStateGuard state(submitter_);
  // It sets the device too.
  const c10::OptionalStreamGuard on_stream(stream);
  const at::AutoDispatchBelowADInplaceOrView below_autograd;
  const c10::impl::ExcludeDispatchKeyGuard below_python(c10::python_ks);
  work();
}

void TensorCall::start(huddle_group* group) {
  const CommonArgs args{group, &options_, &request_};
  huddle_status status = HUDDLE_OK;
  try {
    if (!mistake_) {
      versions_.bump();
      const auto stream = point_ ? std::optional(point_->enter()) : std::nullopt;
      if (stream) options_.stream = stream->native_handle();
      as_submitter(stream, [&] {
        for (Operand& operand : operands_) operand.load();
        status = issuer_(args);
      });
    }
  } catch (const std::exception& error) {
    mistake_ = "a tensor that could not be copied: " + message_of(error);
  }
  if (mistake_) {
    options_.mistake = mistake_->c_str();
    status = issue_refusal(kind_, args);
  }
  if (status != HUDDLE_OK) failure_ = Failure::last(status);
}

bool TensorCall::await(std::chrono::milliseconds timeout) const {
  if (request_ == nullptr) return true;
  if (timeout.count() > 0) return huddle_wait(request_, timeout.count()) != HUDDLE_PENDING;
  int ended = 0;
  return huddle_test(request_, &ended) != HUDDLE_OK || ended != 0;
}

void TensorCall::store_results() {
  const auto attempt = [&](const auto& work) {
    try {
      work();
    } catch (const std::exception& error) {
      failure_ = {HUDDLE_ERROR_ARGUMENT, "a result could not be stored: " + message_of(error)};
    }
  };
  attempt([&] {
    as_submitter(result_stream(), [&] {
      for (const Operand& operand : operands_) operand.store();
      if (store_) store_();
    });
  });
  // After a failure too, since some copies may be under way.
  if (point_) attempt([&] { point_->finish(); });
}

bool TensorCall::try_finish() {
  if (request_ != nullptr) {
    int ended = 0;
    const huddle_status status = huddle_test(request_, &ended);
    if (ended == 0) return false;
    if (status != HUDDLE_OK) failure_ = Failure::last(status);
    if (status == HUDDLE_ERROR_UNCONFIRMED) {
      quarantine_shared_memory();
      for (const Operand& operand : operands_) operand.quarantine_gpu_memory();
    }
  }
  if (copies_ && !failure_) store_results();
  if (!mistake_) versions_.bump();
  for (Operand& operand : operands_) operand.release();
  done_.store(true, std::memory_order_release);
  return true;
}

}  // namespace huddle::pytorch
