// The double's functions for initialisation, GPUs, contexts and errors.
#include <algorithm>
#include <cstdio>
#include <sstream>

#include "tests/gpu/double/process.h"

namespace huddle::cuda_double {
namespace {

thread_local std::vector<int> context_stack;
std::array<char, kGpus> contexts;

std::vector<int> visible_gpus() {
  const char* setting = std::getenv("CUDA_VISIBLE_DEVICES");
  std::istringstream list(setting != nullptr ? setting : "0,1,2,3");
  std::vector<int> gpus;
  for (int gpu = 0; list >> gpu && gpu >= 0 && gpu < kGpus; list.ignore()) gpus.push_back(gpu);
  return gpus;
}

__attribute__((destructor)) void at_exit() { cuda_double_check_leaks(); }

}  // namespace

Process* Process::instance = nullptr;

CUcontext context_of(int gpu) { return reinterpret_cast<CUcontext>(&contexts.at(gpu)); }

bool can_reach(int gpu, int other) { return gpu == other || gpu + other == 1; }

int Process::gpu_of(CUdevice ordinal) const {
  require(static_cast<std::size_t>(ordinal) < visible.size(), CUDA_ERROR_INVALID_DEVICE);
  return visible[ordinal];
}

int Process::current() const {
  require(!context_stack.empty() && retains.at(context_stack.back()) != 0,
          CUDA_ERROR_INVALID_CONTEXT, "no device is current");
  return context_stack.back();
}

void Process::require_current(int gpu) const {
  require(current() == gpu, CUDA_ERROR_INVALID_HANDLE, "the wrong device is current");
}

CUresult call(const char* name, const std::function<void(Process&)>& body, bool survives_faults) {
  Process* process = Process::instance;
  if (process == nullptr || process->pid != getpid()) return CUDA_ERROR_NOT_INITIALIZED;
  const std::lock_guard lock(process->world);
  if (process->is_broken && !survives_faults) return CUDA_ERROR_ILLEGAL_ADDRESS;
  try {
    body(*process);
    return CUDA_SUCCESS;
  } catch (const Refusal& refusal) {
    if (!refusal.violation.empty()) process->world.report(name + (": " + refusal.violation));
    return refusal.result;
  }
}

}  // namespace huddle::cuda_double

using namespace huddle::cuda_double;

CUresult cuInit(unsigned /*flags*/) {
  const char* folder = std::getenv(kWorldVariable);
  if (folder == nullptr || visible_gpus().empty()) return CUDA_ERROR_NO_DEVICE;
  static auto* const process = new Process{World::in(folder), folder, visible_gpus()};
  Process::instance = process;
  return CUDA_SUCCESS;
}

CUresult cuGetErrorName(CUresult error, const char** pStr) {
  static const std::map<CUresult, const char*> kNames{
      {CUDA_ERROR_INVALID_VALUE, "CUDA_ERROR_INVALID_VALUE"},
      {CUDA_ERROR_NO_DEVICE, "CUDA_ERROR_NO_DEVICE"},
      {CUDA_ERROR_ILLEGAL_ADDRESS, "CUDA_ERROR_ILLEGAL_ADDRESS"}};
  if (!kNames.contains(error)) return CUDA_ERROR_INVALID_VALUE;
  *pStr = kNames.at(error);
  return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult /*error*/, const char** pStr) {
  *pStr = "from the test double";
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int* count) {
  return call(__func__, [&](Process& it) { *count = static_cast<int>(it.visible.size()); });
}

CUresult cuDeviceGetUuid(CUuuid* uuid, CUdevice dev) {
  return call(__func__, [&](Process& it) {
    *uuid = {};
    std::snprintf(uuid->bytes, sizeof uuid->bytes, "double-%d", it.gpu_of(dev) % kGpus);
  });
}

CUresult cuDeviceCanAccessPeer(int* canAccessPeer, CUdevice dev, CUdevice peerDev) {
  return call(__func__, [&](Process& it) {
    *canAccessPeer = dev != peerDev && can_reach(it.gpu_of(dev), it.gpu_of(peerDev));
  });
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* pctx, CUdevice dev) {
  return call(__func__, [&](Process& it) {
    ++it.retains.at(it.gpu_of(dev));
    *pctx = context_of(it.gpu_of(dev));
  });
}

CUresult cuDevicePrimaryCtxRelease(CUdevice dev) {
  return call(__func__, [&](Process& it) {
    int& retains = it.retains.at(it.gpu_of(dev));
    require(retains > 0, CUDA_ERROR_INVALID_CONTEXT, "the context is not retained");
    --retains;
  });
}

CUresult cuCtxPushCurrent(CUcontext ctx) {
  const auto push = [&](Process& it) {
    const auto gpu = static_cast<int>(reinterpret_cast<char*>(ctx) - contexts.data());
    require(ctx != nullptr && it.retains.at(gpu) != 0, CUDA_ERROR_INVALID_CONTEXT,
            "the context has been destroyed");
    context_stack.push_back(gpu);
  };
  return call(__func__, push, /*survives_faults=*/true);
}

CUresult cuCtxPopCurrent(CUcontext* pctx) {
  const auto pop = [&](Process& it) {
    *pctx = context_of(it.current());
    context_stack.pop_back();
  };
  return call(__func__, pop, /*survives_faults=*/true);
}

void cuda_double_check_leaks() {
  call("leak", [](Process& it) {
    for (const auto& [address, region] : it.regions) {
      it.world.report(region->kind == Region::Kind::kOpened   ? "leak: an open handle"
                      : region->kind == Region::Kind::kPinned ? "leak: pinned memory"
                                                              : "leak: an allocation");
    }
    for (const auto& [object, kind] : it.objects) it.world.report(std::string("leak: ") + kind);
    require(std::count(it.retains.begin(), it.retains.end(), 0) == kGpus, CUDA_SUCCESS,
            "a context");
  });
}

void cuda_double_break() {
  call(__func__, [](Process& it) { it.is_broken = true; });
}
