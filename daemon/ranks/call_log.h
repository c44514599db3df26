#pragma once

#include <span>
#include <vector>

#include "base/clock.h"
#include "shm/messages/call_info.h"

namespace huddle::daemon {

/// A group's latest calls on this node, and when each local rank made each collective. Both are
/// rings that grow as they fill, so a group that is little used takes little memory.
class CallLog {
 public:
  static constexpr std::size_t kMaxEntries = 4096;

  explicit CallLog(std::size_t local_ranks) : local_ranks_(local_ranks) {}

  /// The most memory that a log takes.
  static std::size_t bytes(std::size_t local_ranks) {
    return kMaxEntries * sizeof(shm::TraceEntry) + kMaxCollectives * local_ranks * sizeof(Time);
  }

  void add(const shm::TraceEntry& entry) {
    const std::size_t place = added_++ % kMaxEntries;
    if (place == entries_.size()) return entries_.push_back(entry);
    entries_[place] = entry;
  }
  /// Adds entries that may have ended before some of those in the log. They are in the order in
  /// which they ended.
  void merge(std::span<const shm::TraceEntry> entries) {
    if (entries.empty()) return;
    const auto end_of = [](const shm::TraceEntry& it) { return it.start + it.duration; };
    std::vector<shm::TraceEntry> later;
    while (later.size() < size() && end_of(back(later.size())) > end_of(entries.front())) {
      later.push_back(back(later.size()));
    }
    added_ -= later.size();
    for (const shm::TraceEntry& entry : entries) {
      for (; !later.empty() && end_of(later.back()) <= end_of(entry); later.pop_back()) {
        add(later.back());
      }
      add(entry);
    }
    for (; !later.empty(); later.pop_back()) add(later.back());
  }
  std::size_t size() const { return entries_.size(); }
  /// The newest entry is 0 steps back.
  const shm::TraceEntry& back(std::size_t steps) const {
    return entries_[(added_ - 1 - steps) % kMaxEntries];
  }

  void note_arrival(std::uint64_t collective, std::size_t local_rank, Time when) {
    const std::size_t place = place_of(collective, local_rank);
    if (place >= arrivals_.size()) arrivals_.resize(place - local_rank + local_ranks_);
    arrivals_[place] = when;
  }
  /// The rank must have made the collective, which must be in the log or be pending.
  Time arrival(std::uint64_t collective, std::size_t local_rank) const {
    return arrivals_[place_of(collective, local_rank)];
  }

 private:
  /// There is room for the pending collectives too.
  static constexpr std::size_t kMaxCollectives = kMaxEntries + 128;

  std::size_t place_of(std::uint64_t collective, std::size_t local_rank) const {
    return collective % kMaxCollectives * local_ranks_ + local_rank;
  }

  const std::size_t local_ranks_;
  std::vector<shm::TraceEntry> entries_;
  std::uint64_t added_ = 0;
  std::vector<Time> arrivals_;
};

}  // namespace huddle::daemon
