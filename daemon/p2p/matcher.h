#pragma once

#include <algorithm>
#include <map>
#include <optional>
#include <tuple>
#include <unordered_map>

#include "daemon/p2p/messages.h"
#include "shm/memory/p2p_queue.h"

namespace huddle::daemon {

/// Matches the sends that are addressed to one rank with that rank's receives, by source and tag.
/// As in MPI, it keeps a queue of posted receives and a queue of unexpected sends, and a new send
/// or receive is matched with the oldest entry that fits. A receive may name any source, but not
/// any tag. Matching takes no search, however many are pending.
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
    const auto sender = static_cast<std::int32_t>(rts.send.sender);
    auto found = oldest(posted_, sender, tag);
    const auto from_any = oldest(posted_, shm::kAnySource, tag);
    if (found == posted_.end() ||
        (from_any != posted_.end() && from_any->first.order < found->first.order)) {
      found = from_any;
    }
    if (found == posted_.end()) {
      senders_.emplace(std::pair(tag, ++order_), sender);
      unexpected_.emplace(Key{sender, tag, order_}, std::move(rts));
      return std::nullopt;
    }
    const Receive receive{found->second, found->first.source};
    drop(found);
    return receive;
  }

  /// Returns the send that matches a receive. If there is none, it queues the receive. It calls
  /// `claim` before it takes a send, and drops the receive if that returns false.
  std::optional<Rts> add(std::int64_t tag, const Receive& receive, const auto& claim) {
    std::int32_t source = receive.source;
    if (const auto first = senders_.lower_bound({tag, 0});
        source == shm::kAnySource && first != senders_.end() && first->first.first == tag) {
      source = first->second;
    }
    const auto found = oldest(unexpected_, source, tag);
    if (found == unexpected_.end()) {
      const auto place = posted_.emplace(Key{receive.source, tag, ++order_}, receive.id).first;
      if (receive.source == shm::kAnySource) from_any_[receive.id] = place;
      return std::nullopt;
    }
    if (!claim()) return std::nullopt;
    senders_.erase({tag, found->first.order});
    return std::move(unexpected_.extract(found).mapped());
  }

  bool has_unexpected() const { return !unexpected_.empty(); }

  /// Drops a receive from any source, if it is queued.
  void remove(std::uint64_t id) {
    if (const auto found = from_any_.find(id); found != from_any_.end()) drop(found->second);
  }

  /// Drops the unexpected sends from `source`, and the posted receives that name it.
  void forget(std::int32_t source) {
    const Key first{source, INT64_MIN, 0};
    for (auto it = unexpected_.lower_bound(first);
         it != unexpected_.end() && it->first.source == source;) {
      senders_.erase({it->first.tag, it->first.order});
      it = unexpected_.erase(it);
    }
    for (auto it = posted_.lower_bound(first); it != posted_.end() && it->first.source == source;)
      drop(it++);
  }

 private:
  struct Key {
    std::int32_t source = 0;
    std::int64_t tag = 0;
    /// Counts the entries of both queues.
    std::uint64_t order = 0;

    bool operator<(const Key& other) const {
      return std::tie(source, tag, order) < std::tie(other.source, other.tag, other.order);
    }
  };
  /// The receives' ids.
  using Posted = std::map<Key, std::uint64_t>;

  template <class Queue>
  static typename Queue::iterator oldest(Queue& queue, std::int32_t source, std::int64_t tag) {
    const auto found = queue.lower_bound({source, tag, 0});
    const bool fits =
        found != queue.end() && found->first.source == source && found->first.tag == tag;
    return fits ? found : queue.end();
  }

  void drop(Posted::iterator receive) {
    from_any_.erase(receive->second);
    posted_.erase(receive);
  }

  std::uint64_t order_ = 0;
  std::map<Key, Rts> unexpected_;
  /// The sources of those, by tag and order.
  std::map<std::pair<std::int64_t, std::uint64_t>, std::int32_t> senders_;
  Posted posted_;
  /// Those that are from any source, by id.
  std::unordered_map<std::uint64_t, Posted::iterator> from_any_;
};

}  // namespace huddle::daemon
