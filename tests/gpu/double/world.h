// A strict double of the CUDA driver, libcuda.so.1, for machines with no GPU. It is never
// installed.
//
// It has four GPUs, of which 0 and 1 can reach each other. The host cannot touch their memory.
// Streams run late, on threads of their own. What the real driver leaves undefined, or lets pass by
// luck, is a violation here: the call fails, and the test is told. The exception is to free memory
// that another process has open but is not using, which Huddle cannot keep programs from doing.
//
// This is the state that all processes share, through the folder that CUDA_DOUBLE_WORLD names.
#pragma once

#include <pthread.h>
#include <sys/types.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <string>

namespace huddle::cuda_double {

inline constexpr int kGpus = 4;
inline constexpr const char* kWorldVariable = "CUDA_DOUBLE_WORLD";

/// Entries are never used again.
template <class Entry, std::size_t kSize>
struct Table {
  Entry& operator[](std::size_t index) { return entries.at(index); }
  Entry* begin() { return entries.data(); }
  Entry* end() { return entries.data() + used; }
  std::size_t add(const Entry& entry) {
    entries.at(used) = entry;
    return used++;
  }

  std::size_t used;
  std::array<Entry, kSize> entries;
};

/// A place in a stream: after so many of its operations.
struct StreamPosition {
  std::size_t stream = 0;
  std::uint64_t count = 0;
};

struct World {
  /// Makes one in an empty folder, or opens the one that is there. It stays mapped.
  static World& in(const std::string& folder);

  void lock();
  void unlock() { pthread_mutex_unlock(&mutex); }

  void report(const std::string& violation);
  /// One line for each.
  std::string take_violations();
  /// Of memory, by processes that are alive.
  int open_handles();

  // Faults that tests ask for.

  /// The next kernel breaks its process's context for good.
  std::atomic<bool> breaks_next_kernel;
  /// Kernels do not start until this is cleared.
  std::atomic<bool> stalls_kernels;
  /// The same for the helpers' copies to and from the host.
  std::atomic<bool> stalls_copies;
  std::atomic<bool> refuses_peers;
  std::atomic<bool> refuses_pinning;
  std::atomic<bool> refuses_events;
  std::atomic<bool> refuses_modules;

  // What has happened, in all processes.

  std::atomic<int> handles_opened;
  std::atomic<int> events_opened;
  std::array<std::atomic<int>, kGpus> kernels;
  /// By those that have a handle open, which are the daemons' helpers.
  std::atomic<std::uint64_t> bytes_through_host;

  // The lock guards the rest.

  struct Allocation {
    pid_t owner;
    int gpu;
    std::size_t bytes;
    bool is_freed;
  };
  struct Stream {
    pid_t owner;
    std::uint64_t done;
    /// How much of that some process has been told of.
    std::uint64_t known;
  };
  struct Event {
    pid_t owner;
    int gpu;
    bool is_interprocess;
    bool is_destroyed;
    StreamPosition recorded;
  };
  /// By an operation that is not known to have ended.
  struct Access {
    StreamPosition end;
    std::size_t allocation;
    std::size_t begin;
    std::size_t bytes;
    bool writes;
  };

  pthread_mutex_t mutex;
  Table<Allocation, 1 << 14> allocations;
  /// The process that has it open, or 0.
  Table<pid_t, 1 << 14> handles;
  Table<Stream, 1 << 12> streams;
  Table<Event, 1 << 14> events;
  Table<Access, 1 << 14> accesses;
  std::array<char, 4096> violations;
};

/// False for a zombie too.
bool is_alive(pid_t pid);

}  // namespace huddle::cuda_double

// The double's own functions, for the calling process.
extern "C" {
/// Reports what is still allocated, open or retained. The end of the process does so too.
void cuda_double_check_leaks();
/// As a kernel that faults would.
void cuda_double_break();
}
