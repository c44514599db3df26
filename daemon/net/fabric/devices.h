#pragma once

#include <map>

#include "daemon/net/fabric/fabric_endpoint.h"
#include "daemon/net/fabric/provider.h"

namespace huddle::daemon {

/// The endpoints of one provider's devices. Each is made when a path first needs it.
class FabricDevices {
 public:
  FabricDevices(EventLoop& loop, std::string provider, std::function<void()> wake_loop)
      : loop_(loop), provider_(std::move(provider)), wake_loop_(std::move(wake_loop)) {}

  /// See find_device.
  FabricEndpoint& endpoint_for(const std::string& address, std::size_t path) {
    FabricEndpoint*& known = by_path_[{address, path}];
    if (known != nullptr) return *known;
    FabricInfo device = find_device(provider_, address, path);
    const std::string name =
        concat(device->domain_attr->name,
               std::string_view(static_cast<const char*>(device->src_addr), device->src_addrlen));
    known = &endpoints_.try_emplace(name, loop_, std::move(device), wake_loop_).first->second;
    return *known;
  }

  /// See FabricEndpoint for these three.
  bool read_completions() { return how_many(&FabricEndpoint::read_completions) != 0; }
  bool advance_connections() { return how_many(&FabricEndpoint::advance_users) != 0; }
  bool prepare_to_sleep() {
    return how_many(&FabricEndpoint::prepare_to_sleep) == endpoints_.size();
  }

 private:
  /// Calls the function on every endpoint, and counts those for which it returns true.
  std::size_t how_many(bool (FabricEndpoint::*function)()) {
    std::size_t count = 0;
    for (auto& [name, endpoint] : endpoints_) count += (endpoint.*function)() ? 1 : 0;
    return count;
  }

  EventLoop& loop_;
  const std::string provider_;
  const std::function<void()> wake_loop_;
  /// By the device's name and address.
  std::map<std::string, FabricEndpoint> endpoints_;
  std::map<std::pair<std::string, std::size_t>, FabricEndpoint*> by_path_;
};

}  // namespace huddle::daemon
