#include "python/pytorch/tensor_call.h"

#include <ATen/core/LegacyTypeDispatch.h>
#include <c10/core/StreamGuard.h>

#include <algorithm>

#include "python/pytorch/cuda_driver.h"
#include "python/pytorch/memory.h"

namespace huddle::pytorch {
namespace {

/// Makes a call whose options have a mistake. The library ignores the other arguments, and the
/// choice of function only names the call in the error.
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

/// A sparse tensor's memory moves, so the address of the tensor itself stands for it.
huddle_range range_of_sparse(const at::Tensor& tensor) {
  return {tensor.unsafeGetTensorImpl(), 1, /*is_written=*/1};
}

/// Whether any of the ranges overlaps another that is written.
bool has_conflict(std::vector<huddle_range> ranges) {
  std::ranges::sort(ranges, {}, &huddle_range::data);
  const std::byte* used_end = nullptr;
  const std::byte* written_end = nullptr;
  for (const huddle_range& range : ranges) {
    const auto* begin = static_cast<const std::byte*>(range.data);
    if (begin < (range.is_written != 0 ? used_end : written_end)) return true;
    used_end = std::max(used_end, begin + range.bytes);
    if (range.is_written != 0) written_end = std::max(written_end, begin + range.bytes);
  }
  return false;
}

}  // namespace

TensorCall::TensorCall(OpKind kind, std::int64_t timeout_ms) : kind_(kind) {
  options_.timeout_ms = timeout_ms;
}

TensorCall::~TensorCall() { huddle_request_free(request); }

void TensorCall::set_device(at::Device device, GroupStreams& streams) {
  if (device.is_cpu()) return;
  if (!device.is_cuda()) reject("a tensor on ", device);
  device_ = device;
  const RelaxedCapture relaxed(/*is_on_gpu=*/true);
  point_.emplace(streams.on(device));
}

std::optional<c10::Stream> TensorCall::result_stream() const {
  return point_ ? std::optional(point_->outbound()) : std::nullopt;
}

const Operand* TensorCall::add(at::TensorList parts, at::ScalarType dtype, Operand::Use use) {
  const Operand& operand = operands_.emplace_back(parts, dtype, device_, use);
  copies_ |= !operand.is_direct();
  needs_pytorch_ |= operand.needs_pytorch();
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
  other_ranges_.push_back(range_of_sparse(tensor));
  store_ = [this, tensor, store = std::move(store)] {
    store();
    if (!point_) return;
    for (const at::Tensor& part : {tensor._indices(), tensor._values()})
      point_->record_on_submitter_stream(part);
  };
  copies_ = needs_pytorch_ = true;
}

void TensorCall::mirrors(const at::Tensor& result, const at::Tensor& copy) {
  if (copy.sizes() != result.sizes() || copy.scalar_type() != result.scalar_type() ||
      copy.layout() != result.layout()) {
    reject("a list of tensors that differ in shape, dtype or layout");
  }
  if (copy.is_sparse()) {
    other_ranges_.push_back(range_of_sparse(copy));
  } else {
    Operand(copy, copy.scalar_type(), copy.device(), Operand::Use::kUpdated)
        .add_ranges(other_ranges_);
  }
  mirrors_.emplace_back(result, copy);
  copies_ = needs_pytorch_ = true;
}

void TensorCall::tell_autograd_of_write(const at::Tensor& tensor, const Derivative& derivative) {
  record_write(tensor, derivative);
  versions_.add(tensor);
}

void TensorCall::keep_operands_apart() {
  if (!has_conflict(operand_ranges())) return;
  for (Operand& operand : operands_) operand.force_copy();
  copies_ = true;
}

void TensorCall::pass_lists_by_block() {
  if (std::ranges::none_of(operands_, &Operand::is_scattered) || has_conflict(operand_ranges()))
    return;
  for (Operand& operand : operands_) {
    if (!operand.is_scattered()) continue;
    operand.pass_by_block();
    options_.flags |= operand.is_written() ? HUDDLE_CALL_OUT_BY_BLOCK : HUDDLE_CALL_IN_BY_BLOCK;
  }
  copies_ = !std::ranges::all_of(operands_, &Operand::is_direct);
}

void TensorCall::refuse(std::string mistake) {
  mistake_ = std::move(mistake);
  copies_ = false;
}

void TensorCall::keep_submitter_state() {
  submitter_ = std::make_unique<const at::ThreadLocalState>();
}

std::vector<huddle_range> TensorCall::operand_ranges() const {
  std::vector<huddle_range> ranges;
  for (const Operand& operand : operands_) operand.add_ranges(ranges);
  return ranges;
}

std::vector<huddle_range> TensorCall::copied_ranges() const {
  if (!copies_ || !is_collective()) return {};
  std::vector<huddle_range> ranges = operand_ranges();
  ranges.insert(ranges.end(), other_ranges_.begin(), other_ranges_.end());
  return ranges;
}

void TensorCall::as_submitter(std::optional<c10::Stream> stream, const auto& work) const {
  if (!copies_ || !needs_pytorch_) return work();
  const at::ThreadLocalStateGuard state(*submitter_);
  // This guard sets the current device too.
  const c10::OptionalStreamGuard on_stream(stream);
  const at::AutoDispatchBelowADInplaceOrView below_autograd;
  const c10::impl::ExcludeDispatchKeyGuard below_python(c10::python_ks);
  work();
}

huddle_status TensorCall::start(huddle_group* group, huddle_request** slot) {
  const RelaxedCapture relaxed(point_.has_value());
  const CommonArgs args{group, &options_, slot};
  huddle_status status = HUDDLE_OK;
  try {
    if (!mistake_) {
      versions_.bump();
      const auto stream = point_ ? std::optional(point_->enter()) : std::nullopt;
      if (stream) options_.stream = stream->native_handle();
      as_submitter(stream, [&] {
        if (prepare_) prepare_();
        for (Operand& operand : operands_) operand.load();
        status = issuer_(args);
      });
    }
  } catch (const std::exception& error) {
    mistake_ = "a tensor that could not be copied: " + message_of(error);
  }
  if (!mistake_) return status;
  options_.mistake = mistake_->c_str();
  return issue_refusal(kind_, args);
}

bool TensorCall::await(std::chrono::milliseconds timeout) const {
  // Unlike huddle_test, a wait of 0 does not start the timeout of a send or a receive.
  return huddle_wait(request, timeout.count()) != HUDDLE_PENDING;
}

void TensorCall::outlast(std::chrono::milliseconds wait) const {
  if (is_collective() || is_done() || options_.timeout_ms < 0) return;
  if (wait.count() > options_.timeout_ms) huddle_restart_timeout(request, wait.count());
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
      for (const auto& [result, copy] : mirrors_) copy.copy_(result);
    });
  });
  // This is needed after a failure too, since some copies may be under way.
  if (point_) attempt([&] { point_->finish(); });
}

void TensorCall::finish(std::optional<Failure> failure) {
  const RelaxedCapture relaxed(point_.has_value());
  failure_ = std::move(failure);
  if (failure_ && failure_->status == HUDDLE_ERROR_UNCONFIRMED) {
    quarantine_shared_memory();
    for (const Operand& operand : operands_) operand.quarantine_gpu_memory();
  }
  if (copies_ && !failure_) store_results();
  if (!mistake_) versions_.bump();
  for (Operand& operand : operands_) operand.release();
}

}  // namespace huddle::pytorch
