#include "daemon/app/socket_interconnect.h"

#include "daemon/net/fabric/provider.h"
#include "daemon/runtime/log.h"

namespace huddle::daemon {

std::uint16_t SocketInterconnect::listen(const ListenAddresses& where, Owner& owner) {
  std::vector<PeerPorts> all = listen_for_peers(where);
  if (!control_) control_.emplace(loop_, options_.key, owner);
  for (PeerPorts& ports : all) {
    control_->accept_from(std::move(ports.control), ports.control_endpoint);
    connector_.accept_from(std::move(ports.data), owner);
  }
  return all.front().control_endpoint.port;
}

shm::TransportStatus SocketInterconnect::transport_status() {
  if (!status_) {
    status_ = choose_provider(options_.transport, options_.key.has_value());
    if (!status_->provider.empty()) connector_.use_libfabric(status_->provider);
    if (!status_->fault.empty() && options_.transport == TransportChoice::kAuto) {
      log::warn("this machine has an RDMA device, but tensors go over TCP: ", status_->fault);
    }
  }
  status_->io_threads = connector_.io_threads();
  return *status_;
}

}  // namespace huddle::daemon
