#pragma once

#include <chrono>
#include <cstdint>
#include <string>

namespace huddle::shm {

std::string host_name();

/// The bytes of memory and swap.
std::uint64_t total_memory();

/// Names this boot of this machine and this network namespace. Processes for which it is equal
/// share a loopback interface.
std::string network_identity();

/// How far a time namespace has put this process's monotonic clock ahead of the machine's.
std::chrono::nanoseconds clock_offset();

}  // namespace huddle::shm
