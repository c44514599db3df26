#pragma once

#include <c10/util/StringUtil.h>

#include <algorithm>
#include <numeric>
#include <string>
#include <vector>

namespace huddle::pytorch {

/// What distinguishes a group from the others that join through the same store.
struct GroupIdentity {
  static GroupIdentity standalone(std::string name, int size) {
    std::vector<int> ranks(static_cast<std::size_t>(std::max(size, 0)));
    std::iota(ranks.begin(), ranks.end(), 0);
    return {std::move(name), ranks, ranks, /*is_standalone=*/true, /*is_default=*/true};
  }

  /// The name without the suffix that a shrink adds.
  std::string first_name() const { return name.substr(0, name.find('/')); }

  /// What errors and statuses call the group.
  const std::string& shown_name() const { return label.empty() ? name : label; }

  /// PyTorch's name, which is equal on all ranks.
  std::string name;
  /// The global rank of each member, which is the rank that it had in `init_process_group`.
  std::vector<int> members;
  /// The rank of each member in today's default group, which differs once that has been shrunk.
  std::vector<int> world_ranks;
  /// Set if PyTorch gave no global ranks. It does so for the default group, and for a group that
  /// may span two jobs.
  bool is_standalone = false;
  /// The group is standalone, or was shrunk from such a group.
  bool is_default = false;
  /// The user's `group_desc`, or empty.
  std::string label;
};

/// Formats a list of ranks, as in "global ranks [0, 1, 3 to 511]".
inline std::string list_global_ranks(const std::vector<int>& ranks) {
  constexpr std::size_t kShortestRange = 5;
  std::vector<std::string> items;
  for (std::size_t first = 0; first < ranks.size();) {
    std::size_t end = first + 1;
    while (end < ranks.size() && ranks[end] == ranks[end - 1] + 1) ++end;
    if (end - first >= kShortestRange) {
      items.push_back(c10::str(ranks[first], " to ", ranks[end - 1]));
      first = end;
    } else {
      items.push_back(std::to_string(ranks[first++]));
    }
  }
  return c10::str("global ranks [", c10::Join(", ", items), "]");
}

}  // namespace huddle::pytorch
