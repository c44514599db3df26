#include "daemon/net/fabric/provider.h"

#include <linux/capability.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <filesystem>
#include <set>
#include <vector>

#include "daemon/net/endpoint.h"

namespace huddle::daemon {
namespace {

/// The providers that Huddle uses, best first. The others are for tests or for one machine.
constexpr std::array<std::string_view, 4> kRdmaProviders{"efa", "opx", "psm2", "verbs;ofi_rxm"};
constexpr std::array<std::string_view, 2> kSocketProviders{"tcp", "tcp;ofi_rxm"};
/// This leaves room for the provider's own buffers, and for the frames of several peers at once.
constexpr std::size_t kLeastLockable = 256 << 20;

/// All that suits Huddle. The list is empty if there is nothing.
FabricInfo list_devices() {
  const Libfabric& library = Libfabric::load();
  const FabricInfo hints(library.dupinfo(nullptr));
  if (!hints) throw std::bad_alloc();
  hints->caps = FI_MSG | FI_TAGGED;
  hints->mode = FI_CONTEXT | FI_CONTEXT2;
  hints->ep_attr->type = FI_EP_RDM;
  hints->domain_attr->threading = FI_THREAD_DOMAIN;
  hints->domain_attr->control_progress = FI_PROGRESS_MANUAL;
  hints->domain_attr->data_progress = FI_PROGRESS_MANUAL;
  hints->domain_attr->resource_mgmt = FI_RM_ENABLED;
  hints->domain_attr->mr_mode = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
  fi_info* found = nullptr;
  library.getinfo(FI_VERSION(1, 11), nullptr, nullptr, 0, hints.get(), &found);
  return FabricInfo(found);
}

std::vector<const fi_info*> devices_of(const FabricInfo& list, std::string_view provider) {
  std::vector<const fi_info*> devices;
  for (const fi_info* it = list.get(); it != nullptr; it = it->next) {
    if (it->fabric_attr->prov_name == provider) devices.push_back(it);
  }
  return devices;
}

std::string first_provider(const FabricInfo& list, const auto& providers) {
  for (const std::string_view provider : providers) {
    if (!devices_of(list, provider).empty()) return std::string(provider);
  }
  return "";
}

bool has_ip_address(const fi_info& device) {
  const std::uint32_t format = device.addr_format;
  return device.src_addr != nullptr &&
         (format == FI_SOCKADDR || format == FI_SOCKADDR_IN || format == FI_SOCKADDR_IN6);
}

bool has_rdma_device() {
  std::error_code error;
  return !std::filesystem::is_empty("/sys/class/infiniband", error) && !error;
}

/// Throws the reason if there is none.
std::string find_provider(bool needs_rdma) {
  const FabricInfo list = list_devices();
  std::string provider = first_provider(list, kRdmaProviders);
  if (const std::size_t lockable = lockable_bytes();
      (!provider.empty() || has_rdma_device()) && lockable < kLeastLockable) {
    throw StatusError(HUDDLE_ERROR_SYSTEM, concat("RDMA needs ", kLeastLockable >> 20,
                                                  " MiB of lockable memory, but the "
                                                  "daemon may lock only ",
                                                  lockable >> 10,
                                                  " KiB. Raise `ulimit -l`, or "
                                                  "LimitMEMLOCK in its unit"));
  }
  if (provider.empty() && !needs_rdma) provider = first_provider(list, kSocketProviders);
  if (!provider.empty()) return provider;
  throw StatusError(HUDDLE_ERROR_SYSTEM,
                    concat("libfabric has no provider for ",
                           needs_rdma ? "this machine's RDMA device" : "RDMA or for TCP",
                           ". See `fi_info -t FI_EP_RDM`, and FI_PROVIDER"));
}

}  // namespace

void prepare_environment_for_libfabric() {
  // Huddle knows when pages are replaced, so libfabric need not patch the C library to find out.
  setenv("FI_MR_CACHE_MONITOR", "disabled", /*overwrite=*/0);
  // Without a shared receive queue, RxM crashes if an endpoint is closed while a message arrives:
  // it posts the buffer again, on a connection that it has just freed.
  setenv("FI_OFI_RXM_USE_SRX", "1", /*overwrite=*/0);
  // It also crashes if one is closed while a message goes straight from TCP into its buffer, and it
  // hangs if one is closed between the segments of a message. These turn both off.
  setenv("FI_OFI_RXM_ENABLE_DYN_RBUF", "0", /*overwrite=*/0);
  setenv("FI_OFI_RXM_SAR_LIMIT", "16384", /*overwrite=*/0);
  // Intel's libraries would take over the handlers of fatal signals as they are loaded.
  setenv("IPATH_NO_BACKTRACE", "1", /*overwrite=*/0);
  setenv("HFI_NO_BACKTRACE", "1", /*overwrite=*/0);
}

shm::TransportStatus choose_provider(TransportChoice choice, bool has_cluster_key) {
  shm::TransportStatus status{choice};
  const bool is_auto = choice == TransportChoice::kAuto;
  if (choice == TransportChoice::kTcp || (is_auto && !has_rdma_device())) return status;
  if (has_cluster_key) {
    status.fault = "libfabric cannot encrypt, and the daemon has a cluster key";
    return status;
  }
  try {
    status.provider = find_provider(/*needs_rdma=*/is_auto);
  } catch (const StatusError& error) {
    status.fault = error.message;
  }
  return status;
}

FabricInfo find_device(const std::string& provider, const std::string& address, std::size_t path) {
  const FabricInfo list = list_devices();
  std::vector<const fi_info*> devices = devices_of(list, provider);
  const auto has_address = [&](const fi_info* it) {
    return has_ip_address(*it) &&
           Endpoint::of(static_cast<const sockaddr*>(it->src_addr)).address == address;
  };
  if (std::ranges::any_of(devices, has_address) || provider.starts_with("tcp")) {
    std::erase_if(devices, std::not_fn(has_address));
  } else if (std::ranges::any_of(devices, [](const fi_info* it) { return has_ip_address(*it); })) {
    std::erase_if(devices, [](const fi_info* it) { return !has_ip_address(*it); });
  }
  // A device is listed once for each of its addresses and protocols.
  std::set<std::string_view> seen;
  std::erase_if(devices,
                [&](const fi_info* it) { return !seen.insert(it->domain_attr->name).second; });
  if (devices.empty()) {
    throw StatusError(HUDDLE_ERROR_DAEMON_LOST,
                      concat("libfabric's provider ", provider, " has no device for ", address));
  }
  FabricInfo device(Libfabric::load().dupinfo(devices[path % devices.size()]));
  if (!device) throw std::bad_alloc();
  return device;
}

std::size_t lockable_bytes() {
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
  std::array<__user_cap_data_struct, 2> capabilities{};
  syscall(SYS_capget, &header, capabilities.data());
  if ((capabilities[0].effective & CAP_TO_MASK(CAP_IPC_LOCK)) != 0) return SIZE_MAX;
  rlimit limit{};
  getrlimit(RLIMIT_MEMLOCK, &limit);
  return limit.rlim_cur;
}

}  // namespace huddle::daemon
