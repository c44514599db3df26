// Which of this node's addresses talk to which of a peer's. All is judged from the interfaces.
#pragma once

#include <string>
#include <vector>

#include "daemon/net/endpoint.h"

namespace huddle::daemon {

struct Path {
  static constexpr std::size_t kMaxPerLink = 16;

  /// The address to connect from, or empty to leave that to the routing table.
  std::string local;
  std::string remote;

  bool operator==(const Path&) const = default;
};

/// One address for each of the `interfaces` (a comma-separated list) that has one among
/// `announced`. There are none unless that makes two or more. See NodeInfo::spread.
std::vector<std::string> addresses_to_spread_over(const std::vector<std::string>& announced,
                                                  const std::string& interfaces);

/// The first path is the one that is most likely to work. More follow if either node spreads its
/// traffic, so that each interface that it has named is on some path. Empty if no address of the
/// peer leads away from this machine.
std::vector<Path> choose_paths(const shm::NodeInfo& self, const shm::NodeInfo& peer);

}  // namespace huddle::daemon
