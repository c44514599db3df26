// What Huddle uses of Linux that glibc 2.28 and its headers lack. The wheel is built for that
// glibc.
#pragma once

#include <sys/types.h>

#include <string>

namespace huddle {

/// MADV_POPULATE_WRITE. Before Linux 5.14, madvise does nothing with it.
inline constexpr int kPopulateWrite = 23;

/// Returns a pidfd, or -1 with errno set, as it always does before Linux 5.3.
int open_pidfd(pid_t pid);

/// The kernel's id of this thread. For the main thread, it equals the pid.
pid_t thread_id();

/// Closes this descriptor and all higher ones.
void close_from(int lowest);

/// As in "SIGKILL", or "signal 40" for one that has no name.
std::string signal_name(int number);

}  // namespace huddle
