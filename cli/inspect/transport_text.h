// How `huddle status` and `huddle doctor` word a daemon's transport.
#pragma once

#include <string>

#include "base/text.h"
#include "shm/messages/status.h"

namespace huddle::cli {

inline std::string format_transport(const shm::TransportStatus& transport) {
  if (!transport.provider.empty()) {
    return concat("libfabric, with the provider ", transport.provider,
                  transport.choice == TransportChoice::kAuto ? ", or TCP to nodes without it" : "");
  }
  if (transport.choice == TransportChoice::kTcp) return "TCP, as it is set to";
  if (transport.choice == TransportChoice::kFabric) {
    return "none, because it is set to fabric but " + transport.fault;
  }
  return transport.fault.empty() ? "TCP, because there is no RDMA device for libfabric"
                                 : "TCP despite an RDMA device, because " + transport.fault;
}

inline bool is_down(const shm::PathStatus& path) {
  return path.connections == 0 && !path.fault.empty();
}

/// As in "the TCP path to 10.0.1.2 (node-b) is down: Connection timed out".
inline std::string format_fault(const shm::PeerStatus& peer, const shm::PathStatus& path) {
  return concat("the ", path.is_fabric ? "libfabric" : "TCP", " path to ", path.remote, " (",
                peer.host, ") is down: ", path.fault);
}

}  // namespace huddle::cli
