#pragma once

#include <sched.h>
#include <sys/types.h>

#include <cstddef>
#include <cstdint>
#include <future>
#include <memory>
#include <span>
#include <vector>

struct hwloc_topology;

namespace huddle::daemon {

/// The machine's sockets, NUMA nodes and last-level caches, as hwloc finds them. Its variable
/// HWLOC_SYNTHETIC replaces them. If it cannot find any, the machine counts as one of each.
class Hardware {
 public:
  /// The ids of the socket, of the NUMA node and of the cache that hold some CPUs, as far as one
  /// holds them all.
  using Location = std::vector<std::uint32_t>;

  /// This takes a large machine a tenth of a second, which a private daemon spends on a thread
  /// while its ranks join. Without it, as in a simulation, nothing is known.
  void discover(bool in_background = false);

  Location locate(const cpu_set_t& cpus) const;
  /// Where the process may run. Nothing is known of pid 0.
  Location locate(pid_t pid) const;
  /// Has new pages of the memory come from the location's NUMA node, if it has one of several.
  void prefer(const Location& location, std::span<std::byte> memory) const;
  /// Shares these CPUs' caches out among threads, in proportion to their CPUs. The order takes
  /// turns between sockets and between caches, so that any first few are spread over the machine.
  std::vector<cpu_set_t> spread_over(const cpu_set_t& cpus) const;

 private:
  hwloc_topology* topology() const { return topology_.valid() ? topology_.get().get() : nullptr; }

  std::shared_future<std::shared_ptr<hwloc_topology>> topology_;
};

}  // namespace huddle::daemon
