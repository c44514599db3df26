#include "daemon/ranks/lane_sets.h"

#include <algorithm>
#include <map>

#include "shm/memory/lane.h"

namespace huddle::daemon {

std::vector<std::uint32_t> make_lane_sets(const std::vector<Hardware::Location>& ranks) {
  if (ranks.size() <= shm::kMaxRanksWithoutTree) return {};
  std::vector<std::uint32_t> parents(ranks.size());
  // The places that are in no set yet. A location sorts before those within it.
  std::map<Hardware::Location, std::vector<std::uint32_t>> loose;
  for (std::uint32_t rank = 0; rank < ranks.size(); ++rank) loose[ranks[rank]].push_back(rank);

  while (!loose.empty()) {
    auto innermost = loose.extract(std::prev(loose.end()));
    std::vector<std::uint32_t>& places = innermost.mapped();
    while (places.size() > 1) {
      const std::size_t count = (places.size() + shm::kMaxSetSize - 1) / shm::kMaxSetSize;
      const auto first = static_cast<std::uint32_t>(parents.size());
      parents.resize(first + count);
      for (std::size_t i = 0; i < places.size(); ++i) {
        parents[places[i]] = first + static_cast<std::uint32_t>(i * count / places.size());
      }
      places.resize(count);
      for (std::uint32_t i = 0; i < count; ++i) places[i] = first + i;
    }
    if (innermost.key().empty()) break;
    innermost.key().pop_back();
    loose[innermost.key()].push_back(places.front());
  }
  // The last set that was made is the root.
  parents.pop_back();
  return parents;
}

}  // namespace huddle::daemon
