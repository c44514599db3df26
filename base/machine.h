// Facts about this machine and its processes, mostly from /proc.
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

/// Reads a whole file. The result is empty if the file cannot be read.
std::string contents_of(const std::string& path);

/// Whether a process has begun to exit, or nullopt if /proc does not show the process.
std::optional<bool> is_exiting(pid_t pid);

enum class ProcessState : std::uint8_t { kUnknown, kAsleep, kComputing, kInDiskWait, kStopped };

/// What a process is doing, or kUnknown if /proc does not show it. If its main thread is asleep, up
/// to `other_threads` more are looked at. This needs no right to trace the process.
ProcessState process_state(pid_t pid, int other_threads);

/// Names this boot of this machine.
std::string boot_id();

/// The id of this thread's namespace of a kind such as "pid", or 0 if that cannot be found.
std::uint64_t namespace_id(std::string_view kind);

/// Names this boot of this machine and this network namespace. Processes for which it is equal
/// share a loopback interface.
std::string network_identity();

/// How far a time namespace has put this process's monotonic clock ahead of the machine's.
std::chrono::nanoseconds clock_offset();

}  // namespace huddle
