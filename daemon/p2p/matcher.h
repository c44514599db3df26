#pragma once

#include <algorithm>
#include <list>
#include <map>
#include <optional>

#include "daemon/p2p/messages.h"
#include "shm/memory/p2p_queue.h"

namespace huddle::daemon {

/// Matches the sends that are addressed to one rank with that rank's receives, by source and tag.
/// As in MPI, it keeps a queue of posted receives and a queue of unexpected sends, and a new send
/// or receive is matched with the oldest entry that fits. A receive may name any source, but not
/// any tag.
class Matcher {
 public:
  struct Receive {
    std::uint64_t id = 0;
    /// The sending rank, or shm::kAnySource.
    std::int32_t source = 0;
  };

  /// Returns the receive that matches a send. If there is none, it moves `rts` into the unexpected
  /// queue.
  std::optional<Receive> add(std::int64_t tag, Rts& rts) {
    const auto found =
        take(posted_, tag, [&](const Receive& receive) { return fits(rts, receive); });
    if (!found) unexpected_[tag].push_back(std::move(rts));
    return found;
  }
  /// Returns the send that matches a receive. If there is none, it queues the receive. It calls
  /// `claim` before it takes a send, and drops the receive if that returns false.
  std::optional<Rts> add(std::int64_t tag, const Receive& receive, const auto& claim) {
    bool is_lost = false;
    auto found = take(unexpected_, tag, [&](const Rts& rts) {
      return !is_lost && fits(rts, receive) && !(is_lost = !claim());
    });
    if (!found && !is_lost) posted_[tag].push_back(receive);
    return found;
  }
  bool has_unexpected() const { return !unexpected_.empty(); }
  /// Drops a receive, if it is queued.
  void remove(std::int64_t tag, std::uint64_t id) {
    take(posted_, tag, [&](const Receive& receive) { return receive.id == id; });
  }

  /// Drops the unexpected sends from `source`, and the posted receives that name it.
  void forget(std::int32_t source) {
    for (auto& [tag, waiting] : unexpected_) {
      waiting.remove_if([&](const Rts& rts) { return rts.send.sender == shm::Rank{source}; });
    }
    std::erase_if(unexpected_, [](const auto& it) { return it.second.empty(); });
    for (auto& [tag, receives] : posted_) {
      receives.remove_if([&](const Receive& receive) { return receive.source == source; });
    }
  }

 private:
  template <class Item>
  using ByTag = std::map<std::int64_t, std::list<Item>>;

  static bool fits(const Rts& rts, const Receive& receive) {
    return receive.source == shm::kAnySource || shm::Rank{receive.source} == rts.send.sender;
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

  ByTag<Rts> unexpected_;
  ByTag<Receive> posted_;
};

}  // namespace huddle::daemon
