#pragma once

#include <algorithm>
#include <map>
#include <memory>
#include <numeric>
#include <vector>

#include "daemon/ranks/group_stats.h"

namespace huddle::daemon {

/// The logbooks of groups that have gone. Each user has a shelf, so none can push out another's.
class GroupHistory {
 public:
  using Shelf = std::vector<std::shared_ptr<const GroupStats>>;

  static constexpr std::size_t kMostGroups = 64;
  static constexpr std::size_t kMostEntries = 8 * GroupStats::kMostEntries;

  void keep(std::shared_ptr<const GroupStats> stats) {
    Shelf& shelf = shelves_[stats->user()];
    shelf.push_back(std::move(stats));
    const auto add = [](std::size_t sum, const auto& it) { return sum + it->entries(); };
    while (shelf.size() > kMostGroups ||
           std::accumulate(shelf.begin(), shelf.end(), std::size_t{0}, add) > kMostEntries) {
      // People come to look at the ones that have failed.
      const auto sound = std::find_if(shelf.begin(), shelf.end() - 1,
                                      [](const auto& it) { return !it->has_failed(); });
      shelf.erase(sound != shelf.end() - 1 ? sound : shelf.begin());
    }
  }

  /// By user, and the oldest first.
  const std::map<std::uint32_t, Shelf>& shelves() const { return shelves_; }

 private:
  std::map<std::uint32_t, Shelf> shelves_;
};

}  // namespace huddle::daemon
