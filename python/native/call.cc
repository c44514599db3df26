#include "python/native/call.h"

#include <ATen/core/LegacyTypeDispatch.h>
#include <c10/core/StreamGuard.h>

#include <algorithm>

#include "python/native/memory.h"

namespace huddle::pytorch {
namespace {

/// With a mistake among the options, the function only gives the error its title.
huddle_status issue_refusal(Family family, Handles to) {
  const huddle_dtype any = HUDDLE_UINT8;
  switch (family) {
    case Family::kAllreduce:
      return huddle_allreduce(to.group, {}, {}, 0, any, HUDDLE_SUM, to.options, to.request);
    case Family::kReduce:
      return huddle_reduce(to.group, {}, {}, 0, any, HUDDLE_SUM, 0, to.options, to.request);
    case Family::kBroadcast:
      return huddle_broadcast(to.group, {}, {}, 0, any, 0, to.options, to.request);
    case Family::kAllgather:
      return huddle_allgather(to.group, {}, {}, 0, any, to.options, to.request);
    case Family::kGather:
      return huddle_gather(to.group, {}, {}, 0, any, 0, to.options, to.request);
    case Family::kScatter:
      return huddle_scatter(to.group, {}, {}, 0, any, 0, to.options, to.request);
    case Family::kReduceScatter:
      return huddle_reduce_scatter(to.group, {}, {}, 0, any, HUDDLE_SUM, to.options, to.request);
    case Family::kAlltoall:
      return huddle_alltoall(to.group, {}, {}, 0, any, to.options, to.request);
    case Family::kSend:
      return huddle_send(to.group, {}, 0, any, 0, 0, to.options, to.request);
    case Family::kReceive:
      return huddle_recv(to.group, {}, 0, any, 0, 0, nullptr, to.options, to.request);
    case Family::kBarrier:
      break;
  }
  return huddle_barrier(to.group, to.options, to.request);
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

Call::Call(Family family, std::int64_t timeout_ms) : family_(family) {
  options_.timeout_ms = timeout_ms;
}

Call::~Call() { huddle_request_free(request_); }

void Call::set_device(at::Device device, GroupStreams& streams) {
  if (device.is_cpu()) return;
  if (!device.is_cuda()) reject("a tensor on ", device);
  device_ = device;
  point_.emplace(streams.on(device));
}

std::optional<c10::Stream> Call::result_stream() const {
  return point_ ? std::optional(point_->outbound()) : std::nullopt;
}

const Operand* Call::add(at::TensorList parts, at::ScalarType dtype, Operand::Use use) {
  const Operand& operand = operands_.emplace_back(parts, dtype, device_, use);
  copies_ |= !operand.is_direct();
  return &operand;
}

const Operand* Call::reads(at::TensorList parts, at::ScalarType dtype) {
  return add(parts, dtype, Operand::Use::kRead);
}

const Operand* Call::writes(at::TensorList parts, at::ScalarType dtype) {
  return add(parts, dtype, Operand::Use::kWritten);
}

const Operand* Call::updates(at::TensorList parts, at::ScalarType dtype) {
  return add(parts, dtype, Operand::Use::kUpdated);
}

void Call::replaces(const at::Tensor& tensor, std::function<void()> store) {
  // Its memory will move, so the tensor itself stands for it.
  const auto identity = reinterpret_cast<std::uintptr_t>(tensor.unsafeGetTensorImpl());
  ranges_ = {{identity, identity + 1, true}};
  store_ = [this, tensor, store = std::move(store)] {
    store();
    if (!point_) return;
    for (const at::Tensor& part : {tensor._indices(), tensor._values()}) point_->hand_over(part);
  };
  copies_ = true;
}

void Call::shows_write(const at::Tensor& tensor, const Derivative& derivative) {
  record_write(tensor, derivative);
  versions_.add(tensor);
}

void Call::keep_operands_apart() {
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

void Call::refuse(std::string mistake) {
  mistake_ = std::move(mistake);
  copies_ = false;
}

const std::vector<Range>& Call::ranges() {
  if (!ranges_.empty()) return ranges_;
  for (const Operand& operand : operands_) operand.add_ranges(ranges_);
  std::sort(ranges_.begin(), ranges_.end(),
            [](const Range& a, const Range& b) { return a.begin < b.begin; });
  return ranges_;
}

bool Call::must_follow(Call& earlier) {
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

void Call::as_submitter(std::optional<c10::Stream> stream, const auto& work) const {
  if (!copies_) return work();
  const at::ThreadLocalStateGuard state(submitter_);
  // It sets the device too.
  const c10::OptionalStreamGuard on_stream(stream);
  const at::AutoDispatchBelowADInplaceOrView below_autograd;
  const c10::impl::ExcludeDispatchKeyGuard below_python(c10::python_ks);
  work();
}

void Call::start(huddle_group* group) {
  const Handles handles{group, &options_, &request_};
  huddle_status status = HUDDLE_OK;
  try {
    if (!mistake_) {
      versions_.bump();
      const auto stream = point_ ? std::optional(point_->enter()) : std::nullopt;
      if (stream) options_.stream = stream->native_handle();
      as_submitter(stream, [&] {
        for (Operand& operand : operands_) operand.load();
        status = issue_(handles);
      });
    }
  } catch (const std::exception& error) {
    mistake_ = "a tensor that could not be copied: " + words_of(error);
  }
  if (mistake_) {
    options_.mistake = mistake_->c_str();
    status = issue_refusal(family_, handles);
  }
  if (status != HUDDLE_OK) failure_ = Failure::last(status);
}

bool Call::await(std::chrono::milliseconds timeout) const {
  if (request_ == nullptr) return true;
  if (timeout.count() > 0) return huddle_wait(request_, timeout.count()) != HUDDLE_PENDING;
  int ended = 0;
  return huddle_test(request_, &ended) != HUDDLE_OK || ended != 0;
}

void Call::store_results() {
  const auto attempt = [&](const auto& work) {
    try {
      work();
    } catch (const std::exception& error) {
      failure_ = {HUDDLE_ERROR_ARGUMENT, "a result could not be stored: " + words_of(error)};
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

bool Call::try_finish() {
  if (request_ != nullptr) {
    int ended = 0;
    const huddle_status status = huddle_test(request_, &ended);
    if (ended == 0) return false;
    if (status != HUDDLE_OK) failure_ = Failure::last(status);
    if (status == HUDDLE_ERROR_UNCONFIRMED) {
      retire_shared_memory();
      for (const Operand& operand : operands_) operand.retire_gpu_memory();
    }
  }
  if (copies_ && !failure_) store_results();
  if (!mistake_) versions_.bump();
  for (Operand& operand : operands_) operand.release();
  done_.store(true, std::memory_order_release);
  return true;
}

}  // namespace huddle::pytorch
