#include "daemon/runtime/hardware.h"

#include <hwloc.h>
#include <hwloc/glibc-sched.h>

#include <algorithm>
#include <map>
#include <tuple>

namespace huddle::daemon {

namespace {

using Bitmap = std::unique_ptr<hwloc_bitmap_s, decltype(&hwloc_bitmap_free)>;

constexpr std::size_t kNumaLevel = 1;

std::shared_ptr<hwloc_topology> load_topology() {
  hwloc_topology_t topology = nullptr;
  if (hwloc_topology_init(&topology) != 0) return nullptr;
  const std::shared_ptr<hwloc_topology> owner(topology, hwloc_topology_destroy);
  // A private daemon may have the cgroup of one rank, and must still know where the others are.
  hwloc_topology_set_flags(
      topology, HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED | HWLOC_TOPOLOGY_FLAG_DONT_CHANGE_BINDING);
  return hwloc_topology_load(topology) == 0 ? owner : nullptr;
}

Bitmap bitmap_of(hwloc_topology_t topology, const cpu_set_t& cpus) {
  Bitmap bitmap(hwloc_bitmap_alloc(), hwloc_bitmap_free);
  hwloc_cpuset_from_glibc_sched_affinity(topology, bitmap.get(), &cpus, sizeof cpus);
  hwloc_bitmap_and(bitmap.get(), bitmap.get(), hwloc_topology_get_topology_cpuset(topology));
  return bitmap;
}

Hardware::Location location_of(hwloc_topology_t topology, const cpu_set_t& cpus) {
  const Bitmap bitmap = bitmap_of(topology, cpus);
  Hardware::Location location;
  for (const hwloc_obj_type_t type : {HWLOC_OBJ_PACKAGE, HWLOC_OBJ_NUMANODE, HWLOC_OBJ_L3CACHE}) {
    hwloc_obj_t object =
        hwloc_get_next_obj_covering_cpuset_by_type(topology, bitmap.get(), type, nullptr);
    if (object != nullptr && hwloc_bitmap_isincluded(bitmap.get(), object->cpuset) == 0) break;
    // A machine that lacks a level has one of it.
    location.push_back(object != nullptr ? object->logical_index : 0);
  }
  return hwloc_bitmap_iszero(bitmap.get()) != 0 ? Hardware::Location() : location;
}

}  // namespace

void Hardware::discover(bool in_background) {
  const std::launch on_a_thread = in_background ? std::launch::async : std::launch();
  topology_ = std::async(on_a_thread | std::launch::deferred, load_topology);
  if (!in_background) topology_.wait();
}

Hardware::Location Hardware::locate(pid_t pid) const {
  cpu_set_t cpus;
  return pid != 0 && sched_getaffinity(pid, sizeof cpus, &cpus) == 0 ? locate(cpus) : Location();
}

Hardware::Location Hardware::locate(const cpu_set_t& cpus) const {
  return topology() != nullptr ? location_of(topology(), cpus) : Location();
}

void Hardware::prefer(const Location& location, std::span<std::byte> memory) const {
  if (location.size() <= kNumaLevel || hwloc_get_nbobjs_by_type(topology(), HWLOC_OBJ_NUMANODE) < 2)
    return;
  const hwloc_obj_t node =
      hwloc_get_obj_by_type(topology(), HWLOC_OBJ_NUMANODE, location[kNumaLevel]);
  hwloc_set_area_membind(topology(), memory.data(), memory.size(), node->nodeset,
                         HWLOC_MEMBIND_BIND, HWLOC_MEMBIND_BYNODESET);
}

std::vector<cpu_set_t> Hardware::spread_over(const cpu_set_t& cpus) const {
  std::map<Location, cpu_set_t> caches;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (!CPU_ISSET(cpu, &cpus)) continue;
    cpu_set_t one{};
    CPU_SET(cpu, &one);
    CPU_SET(cpu, &caches[locate(one)]);
  }
  // A thread's turn is its place in its cache, and then its cache's place in its socket.
  std::multimap<std::pair<int, std::size_t>, cpu_set_t> turns;
  std::map<std::uint32_t, std::size_t> caches_of_socket;
  for (const auto& [location, cache] : caches) {
    const std::size_t place = caches_of_socket[location.empty() ? 0 : location.front()]++;
    for (int thread = 0; thread < CPU_COUNT(&cache); ++thread)
      turns.emplace(std::pair(thread, place), cache);
  }
  std::vector<cpu_set_t> places;
  for (const auto& [turn, cache] : turns) places.push_back(cache);
  return places;
}

}  // namespace huddle::daemon
