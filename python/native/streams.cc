#include "python/native/streams.h"

#include <c10/core/impl/VirtualGuardImpl.h>

#include "python/native/cuda_allocator.h"

namespace huddle::pytorch {
namespace {

c10::impl::VirtualGuardImpl cuda() { return {c10::kCUDA}; }

}  // namespace

SideStreams GroupStreams::on(at::Device device) {
  const std::lock_guard lock(mutex_);
  for (const SideStreams& side : streams_) {
    if (side.inbound.device() == device) return side;
  }
  follow_cuda_allocator();
  const auto take = [&] { return cuda().getStreamFromGlobalPool(device, /*isHighPriority=*/true); };
  return streams_.emplace_back(SideStreams{take(), take()});
}

StreamPoint::StreamPoint(SideStreams side)
    : side_(side), submitters_(cuda().getStream(side.inbound.device())), point_(c10::kCUDA) {
  point_.record(submitters_);
}

c10::Stream StreamPoint::enter() const {
  point_.block(side_.inbound);
  return side_.inbound;
}

void StreamPoint::finish() const { side_.outbound.synchronize(); }

void StreamPoint::hand_over(const at::Tensor& tensor) const {
  cuda().recordDataPtrOnStream(tensor.storage().data_ptr(), submitters_);
}

}  // namespace huddle::pytorch
