#pragma once

#include <list>
#include <unordered_map>

#include "libclient/lane/request_list.h"

namespace huddle::client {

/// The receives that name one source, and the envelopes from it, that have not been matched yet.
/// Each is in a queue for its tag, so matching takes no search however many are pending.
class TagQueues {
 public:
  struct Envelope {
    std::int64_t sent;
    shm::P2pMessage message;
  };
  struct Queues {
    RequestList posted;
    std::list<Envelope> unexpected;
  };

  /// Returns null if nothing with this tag is queued, or it may return empty queues.
  Queues* find(std::int64_t tag) {
    if (last_ != nullptr && last_tag_ == tag) return last_;
    const auto found = by_tag_.find(tag);
    return found != by_tag_.end() ? remember(*found) : nullptr;
  }

  /// The result is valid until this is next called.
  Queues& of(std::int64_t tag) {
    if (Queues* known = find(tag)) return *known;
    // Most programs use a tag again, so empty queues are kept until there are many.
    if (by_tag_.size() >= purge_at_) {
      std::erase_if(by_tag_, [](const auto& it) {
        return it.second.posted.empty() && it.second.unexpected.empty();
      });
      last_ = nullptr;
      purge_at_ = kMinPurge + 2 * by_tag_.size();
    }
    return *remember(*by_tag_.try_emplace(tag).first);
  }

  void clear() {
    by_tag_.clear();
    last_ = nullptr;
  }

 private:
  static constexpr std::size_t kMinPurge = 64;

  Queues* remember(std::pair<const std::int64_t, Queues>& entry) {
    last_tag_ = entry.first;
    return last_ = &entry.second;
  }

  std::unordered_map<std::int64_t, Queues> by_tag_;
  std::int64_t last_tag_ = 0;
  Queues* last_ = nullptr;
  std::size_t purge_at_ = kMinPurge;
};

}  // namespace huddle::client
