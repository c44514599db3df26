#include "cli/bench/gpu_mirror.h"

#include <huddle/huddle.h>

#include "base/error.h"
#include "cli/errors.h"

namespace huddle::cli {
namespace {

gpu::Device choose_device(int rank) {
  try {
    const gpu::Driver& driver = gpu::Driver::load();
    int count = 0;
    driver.device_count(&count);
    return {driver, rank % std::max(count, 1)};
  } catch (const StatusError& error) {
    throw UsageError("--device cuda needs a GPU, but " + error.message);
  }
}

}  // namespace

RankGpu::RankGpu(int rank) : device(choose_device(rank)), stream(device.make_stream()) {}

GpuMirror::GpuMirror(const RankGpu& gpu, std::span<std::byte> host) : gpu_(gpu), host_(host) {
  if (host.empty()) return;
  gpu::Address address = 0;
  gpu.device->allocate(&address, host.size());
  memory_ = gpu.device.own<std::byte*>(gpu::pointer_to(address), [](auto& on, std::byte* it) {
    huddle_device_forget(it);
    on->free(gpu::address_of(it));
  });
}

void GpuMirror::copy(const std::byte* to, const std::byte* from) const {
  if (host_.empty()) return;
  gpu_.device->copy(gpu::address_of(to), gpu::address_of(from), host_.size(), gpu_.stream.get());
  gpu_.device->finish_stream(gpu_.stream.get());
}

}  // namespace huddle::cli
