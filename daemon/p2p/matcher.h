#pragma once

#include <algorithm>
#include <list>
#include <map>
#include <optional>

#include "daemon/p2p/messages.h"
#include "shm/memory/p2p_queue.h"

namespace huddle::daemon {

/// Pairs one rank's receives with the offers made to it: each with the oldest that fits.
class Matcher {
 public:
  struct Receive {
    std::uint64_t id = 0;
    /// Or shm::kAnySource.
    std::int32_t source = 0;
  };

  /// These return the match, or else keep what they were given.
  std::optional<Receive> add(Rts& offer) {
    const auto found =
        take(receives_, offer.tag, [&](const Receive& receive) { return fits(offer, receive); });
    if (!found) offers_[offer.tag].push_back(std::move(offer));
    return found;
  }
  std::optional<Rts> add(std::int64_t tag, const Receive& receive) {
    auto found = take(offers_, tag, [&](const Rts& offer) { return fits(offer, receive); });
    if (!found) receives_[tag].push_back(receive);
    return found;
  }

  /// Drops a rank's offers, and the receives that name it.
  void forget(std::int32_t source) {
    for (auto& [tag, offers] : offers_) {
      offers.remove_if([&](const Rts& offer) { return offer.send.sender == shm::Rank{source}; });
    }
    for (auto& [tag, receives] : receives_) {
      receives.remove_if([&](const Receive& receive) { return receive.source == source; });
    }
  }

 private:
  template <class Item>
  using ByTag = std::map<std::int64_t, std::list<Item>>;

  static bool fits(const Rts& offer, const Receive& receive) {
    return receive.source == shm::kAnySource || shm::Rank{receive.source} == offer.send.sender;
  }

  template <class Item>
  static std::optional<Item> take(ByTag<Item>& waiting, std::int64_t tag, const auto& is_wanted) {
    const auto queue = waiting.find(tag);
    if (queue == waiting.end()) return std::nullopt;
    const auto place = std::find_if(queue->second.begin(), queue->second.end(), is_wanted);
    if (place == queue->second.end()) return std::nullopt;
    std::optional<Item> item = std::move(*place);
    queue->second.erase(place);
    if (queue->second.empty()) waiting.erase(queue);
    return item;
  }

  ByTag<Rts> offers_;
  ByTag<Receive> receives_;
};

}  // namespace huddle::daemon
