#pragma once

#include <sys/types.h>

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace huddle {

std::string host_name();

/// The bytes of memory and swap.
std::uint64_t total_memory();

/// Empty if the file cannot be read.
std::string contents_of(const std::string& path);

/// Whether a process has begun to end. Nothing if /proc does not show it.
std::optional<bool> is_exiting(pid_t pid);

/// Names this boot of this machine.
std::string boot_id();

/// Of this thread's namespace of a kind, such as "pid". 0 if it cannot be told.
std::uint64_t namespace_id(std::string_view kind);

/// Names this boot of this machine and this network namespace. Processes for which it is equal
/// share a loopback interface.
std::string network_identity();

/// How far a time namespace has put this process's monotonic clock ahead of the machine's.
std::chrono::nanoseconds clock_offset();

}  // namespace huddle
