#include "daemon/net/paths.h"

#include <algorithm>
#include <optional>
#include <set>

#include "daemon/net/interfaces.h"

namespace huddle::daemon {
namespace {

/// A link-local address ends in the name of the peer's interface, which this replaces with that of
/// the own address.
std::string as_seen_from(const std::string& own, const std::string& remote) {
  if (!is_link_local(remote)) return remote;
  return remote.substr(0, remote.find('%')) + own.substr(std::min(own.find('%'), own.size()));
}

/// An address that this node has too, such as a container bridge's, would lead back here.
bool leads_away(const std::vector<Interface>& own, const std::string& address) {
  return !is_loopback(address) &&
         std::ranges::none_of(own, [&](const Interface& it) { return it.has_address(address); });
}

/// A link-local address is assumed to be on the same link as the first such address of `self`.
std::optional<std::string> likeliest_address(const std::vector<Interface>& own,
                                             const shm::NodeInfo& self, const shm::NodeInfo& peer) {
  std::optional<std::string> routed;
  const auto own_link = std::ranges::find_if(self.addresses, is_link_local);
  for (std::string address : peer.addresses) {
    if (is_link_local(address)) {
      if (own_link == self.addresses.end()) continue;
      address = as_seen_from(*own_link, address);
    }
    if (!leads_away(own, address)) continue;
    if (std::ranges::any_of(own, [&](const Interface& it) { return it.is_on_subnet(address); })) {
      return address;
    }
    if (!routed) routed = address;
  }
  return routed;
}

/// Pairs the addresses of two nodes, so that each is on a path if it can be. An address prefers a
/// partner on its subnet, and then one that is on few paths.
class Pairing {
 public:
  Pairing(std::vector<Interface> locals, std::vector<std::string> remotes)
      : locals_(std::move(locals)), remotes_(std::move(remotes)) {
    for (std::size_t remote = 0; remote < remotes_.size(); ++remote) {
      add_best([&](const Pair& it) { return it.second == remote; });
    }
    for (std::size_t local = 0; local < locals_.size(); ++local) {
      const auto has_local = [&](const Pair& it) { return it.first == local; };
      if (std::ranges::none_of(pairs_, has_local)) add_best(has_local);
    }
  }

  std::vector<Path> paths() const {
    std::vector<Path> all;
    for (const auto& [local, remote] : pairs_) {
      const std::string& own = locals_[local].address;
      all.push_back({own, as_seen_from(own, remotes_[remote])});
    }
    return all;
  }

 private:
  using Pair = std::pair<std::size_t, std::size_t>;

  void add_best(const auto& is_wanted) {
    std::set<std::tuple<bool, std::ptrdiff_t, Pair>> candidates;
    for (std::size_t local = 0; local < locals_.size(); ++local) {
      for (std::size_t remote = 0; remote < remotes_.size(); ++remote) {
        const Interface& own = locals_[local];
        const std::string& other = remotes_[remote];
        if (!is_wanted(Pair(local, remote)) || is_link_local(own.address) != is_link_local(other) ||
            Endpoint{own.address}.is_ipv6() != Endpoint{other}.is_ipv6()) {
          continue;
        }
        const auto uses = std::ranges::count_if(
            pairs_, [&](const Pair& it) { return it.first == local || it.second == remote; });
        candidates.emplace(!own.is_on_subnet(other), uses, Pair(local, remote));
      }
    }
    if (!candidates.empty()) pairs_.push_back(std::get<Pair>(*candidates.begin()));
  }

  const std::vector<Interface> locals_;
  const std::vector<std::string> remotes_;
  std::vector<Pair> pairs_;
};

}  // namespace

std::vector<std::string> addresses_to_spread_over(const std::vector<std::string>& announced,
                                                  const std::string& interfaces) {
  std::vector<std::string> addresses;
  if (interfaces.find(',') == std::string::npos) return addresses;
  std::set<std::string> taken;
  for (const Interface& interface : interfaces_that_are_up()) {
    if (interface.is_named_in(interfaces) && !is_loopback(interface.address) &&
        std::ranges::count(announced, interface.address) != 0 &&
        addresses.size() < Path::kMaxPerLink && taken.insert(interface.name).second) {
      addresses.push_back(interface.address);
    }
  }
  if (addresses.size() < 2) addresses.clear();
  return addresses;
}

std::vector<Path> choose_paths(const shm::NodeInfo& self, const shm::NodeInfo& peer) {
  if (peer.addresses.empty()) return {};
  if (peer.network == self.network) {
    const auto loopback = std::ranges::find_if(peer.addresses, is_loopback);
    return {{"", loopback != peer.addresses.end() ? *loopback : peer.addresses.front()}};
  }
  std::vector<Interface> own = interfaces_that_are_up();
  const auto first = likeliest_address(own, self, peer);
  if (!first) return {};
  std::vector<Path> paths{{"", *first}};
  if (self.spread.empty() && peer.spread.empty()) return paths;

  std::vector<std::string> remotes = peer.spread.empty() ? std::vector{*first} : peer.spread;
  remotes.resize(std::min(remotes.size(), Path::kMaxPerLink));
  std::erase_if(remotes, [&](const std::string& it) { return !leads_away(own, it); });
  std::vector<Path> others;
  if (self.spread.empty()) {
    for (const std::string& remote : remotes) others.push_back({"", as_seen_from(*first, remote)});
  } else {
    std::erase_if(
        own, [&](const Interface& it) { return std::ranges::count(self.spread, it.address) == 0; });
    others = Pairing(std::move(own), std::move(remotes)).paths();
  }
  // The first path stands in for one of those that lead to its address.
  const auto same = std::ranges::find(others, *first, &Path::remote);
  if (same != others.end()) others.erase(same);
  paths.insert(paths.end(), others.begin(), others.end());
  paths.resize(std::min(paths.size(), Path::kMaxPerLink));
  return paths;
}

}  // namespace huddle::daemon
