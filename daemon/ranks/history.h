#pragma once

#include <algorithm>
#include <map>
#include <memory>
#include <numeric>
#include <span>
#include <vector>

#include "daemon/ranks/group_stats.h"

namespace huddle::daemon {

/// Keeps the statistics of groups that have gone. Each user has a separate list, so none can push
/// out another's groups.
class GroupHistory {
 public:
  using Entries = std::vector<std::shared_ptr<const GroupStats>>;

  static constexpr std::size_t kMaxGroups = 64;
  static constexpr std::size_t kMaxEntries = 8 * CallLog::kMaxEntries;

  void keep(std::shared_ptr<const GroupStats> stats) {
    Entries& groups = by_user_[stats->user()];
    groups.push_back(std::move(stats));
    const auto add = [](std::size_t sum, const auto& it) { return sum + it->entries(); };
    while (groups.size() > kMaxGroups ||
           std::accumulate(groups.begin(), groups.end(), std::size_t{0}, add) > kMaxEntries) {
      // Groups that ended in good order go first, because people come to look at the failed ones.
      const auto clean = std::find_if(groups.begin(), groups.end() - 1,
                                      [](const auto& it) { return !it->has_failed(); });
      groups.erase(clean != groups.end() - 1 ? clean : groups.begin());
    }
  }

  /// Each list has its oldest group first.
  const std::map<std::uint32_t, Entries>& by_user() const { return by_user_; }
  std::span<const Entries::value_type> of(std::uint32_t user) const {
    const auto found = by_user_.find(user);
    return found != by_user_.end() ? std::span(found->second) : std::span<Entries::value_type>();
  }

 private:
  std::map<std::uint32_t, Entries> by_user_;
};

}  // namespace huddle::daemon
