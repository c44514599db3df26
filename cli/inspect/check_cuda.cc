#include <dlfcn.h>

#include "cli/inspect/daemons.h"
#include "cli/inspect/doctor_report.h"
#include "gpu/device.h"

namespace huddle::cli {
namespace {

/// This allows for the time that the daemon gives its helper to open a GPU.
constexpr std::chrono::seconds kGpuTimeout{125};

/// Returns why the daemon cannot open the GPU's memory, or an empty string if it can.
std::string refusal_of(const gpu::Device& device, const std::string& socket) {
  shm::Export what{.gpu = device.uuid(), .bytes = 2 << 20, .nonce = Token::random().words[0]};
  gpu::Address address = 0;
  device->allocate(&address, what.bytes);
  const auto memory = device.own<std::byte*>(
      gpu::pointer_to(address), [](auto& on, std::byte* it) { on->free(gpu::address_of(it)); });
  device->export_memory(&what.handle, address);
  DaemonClient daemon(socket);
  const auto answer = daemon.ask(shm::AddExport{shm::kFirstExport, what}, kGpuTimeout);
  daemon.ask(shm::DropExport{shm::kFirstExport}, kGpuTimeout);
  return std::get<shm::ExportAnswer>(answer).refusal;
}

}  // namespace

void check_cuda(DoctorReport& checks, const std::string& socket) {
  if (dlopen("libcuda.so.1", RTLD_LAZY) == nullptr) {
    return checks.pass("cuda", "there is no driver, so only host memory can be used");
  }
  const gpu::Driver* driver = nullptr;
  int count = 0;
  try {
    driver = &gpu::Driver::load();
    driver->device_count(&count);
  } catch (const StatusError& error) {
    return checks.warn("cuda", error.message,
                       "If jobs are to use a GPU, see to nvidia-smi and CUDA_VISIBLE_DEVICES");
  }
  for (gpu::Ordinal ordinal = 0; ordinal < count; ++ordinal) {
    std::string refusal;
    try {
      refusal = refusal_of(gpu::Device(*driver, ordinal), socket);
    } catch (const StatusError& error) {
      refusal = error.message;
    }
    if (refusal.empty()) {
      checks.pass("cuda", fmt::format("the daemon can use memory of GPU {} in place", ordinal));
    } else {
      checks.warn("cuda",
                  fmt::format("memory of GPU {} will take a slower path: {}", ordinal, refusal),
                  "Let the daemon see this GPU and the same driver. A service has to be restarted "
                  "once the driver's modules are loaded");
    }
  }
}

}  // namespace huddle::cli
