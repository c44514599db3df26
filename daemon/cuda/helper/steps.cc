#include "daemon/cuda/helper/steps.h"

#include <algorithm>
#include <set>

namespace huddle::daemon::cuda {
namespace {

using StreamKind = HelperDevice::StreamKind;

/// A fold is split among GPUs only so far that each gets at least this many elements.
constexpr std::uint64_t kMinElementsPerGpu = 64 << 10;

std::vector<RecordedEvent> start_copy(HandleTable& handles, const Run& step) {
  const Run::Pointer& source = step.sources.at(0);
  HelperDevice* from = handles.home_of(source.id);
  std::set<std::pair<HelperDevice*, StreamKind>> used;
  for (const Run::Pointer& destination : step.destinations) {
    if (destination == source) continue;
    HelperDevice* to = handles.home_of(destination.id);
    HelperDevice* device = to != nullptr ? to : from;
    if (device == nullptr) throw StatusError(HUDDLE_ERROR_SYSTEM, "a copy involves no GPU");
    const StreamKind kind = to == nullptr     ? StreamKind::kToHost
                            : from == nullptr ? StreamKind::kFromHost
                                              : StreamKind::kOnDevice;
    device->copy(kind, handles.address(destination, *device, /*for_kernel=*/false),
                 handles.address(source, *device, /*for_kernel=*/false), step.count);
    used.emplace(device, kind);
  }
  std::vector<RecordedEvent> events;
  events.reserve(used.size());
  for (const auto& [device, kind] : used) events.push_back({device, device->record_event(kind)});
  return events;
}

std::vector<HelperDevice*> devices_of(HandleTable& handles, const Run& step) {
  std::vector<HelperDevice*> devices;
  for (const auto* side : {&step.destinations, &step.sources}) {
    for (const Run::Pointer& place : *side) {
      HelperDevice* device = handles.home_of(place.id);
      if (device != nullptr && std::count(devices.begin(), devices.end(), device) == 0) {
        devices.push_back(device);
      }
    }
  }
  return devices;
}

/// Each GPU reduces one range of all the buffers, so that every link between GPUs carries an equal
/// part of the traffic.
std::vector<RecordedEvent> start_fold(HandleTable& handles, const Run& step,
                                      const GpuStep::Fold& how) {
  const std::vector<HelperDevice*> devices = devices_of(handles, step);
  const std::size_t shares =
      std::min(devices.size(), std::max(step.count / kMinElementsPerGpu, 1UL));
  std::vector<RecordedEvent> events;
  for (std::size_t share = 0; share < shares; ++share) {
    HelperDevice& device = *devices[share];
    kernels::DeviceFold launch{};
    const auto fill = [&](auto& pointers, const std::vector<Run::Pointer>& places) {
      for (std::size_t i = 0; i < places.size(); ++i) {
        pointers[i] = gpu::pointer_to(handles.address(places[i], device, /*for_kernel=*/true));
      }
      return std::span(pointers, places.size());
    };
    std::copy_n(how.scales.begin(), std::min(how.scales.size(), step.sources.size()),
                launch.scales);
    const auto edge = [&](std::size_t it) {
      return it == shares ? step.count : step.count / shares / 4096 * 4096 * it;
    };
    launch.args =
        kernels::args_of({how.reduction, how.from, how.to, fill(launch.sources, step.sources),
                          launch.scales, fill(launch.destinations, step.destinations)},
                         edge(share), edge(share + 1));
    device.fold(launch);
    events.push_back({&device, device.record_event(StreamKind::kOnDevice)});
  }
  return events;
}

}  // namespace

std::vector<RecordedEvent> start_step(HandleTable& handles, const Run& step) {
  return step.fold ? start_fold(handles, step, *step.fold) : start_copy(handles, step);
}

}  // namespace huddle::daemon::cuda
