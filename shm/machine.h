#pragma once

#include <string>

namespace huddle::shm {

std::string host_name();

/// Names this boot of this machine and this network namespace. Processes for which it is equal
/// share a loopback interface.
std::string network_identity();

}  // namespace huddle::shm
