#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <tuple>

#include "base/clock.h"
#include "shm/messages/roster.h"

namespace huddle::daemon {

/// Records when the first and the last two of a set of ranks made a call, by this node's clock. It
/// travels in the SignatureSummary, so that every node can tell a late rank from a slow network.
class Arrivals {
 public:
  void add(shm::Rank rank, Time when) {
    Arrivals one;
    one.first_ = one.last_ = when.time_since_epoch().count();
    one.last_rank_ = rank;
    merge(one);
  }
  void merge(const Arrivals& other) {
    first_ = std::min(first_, other.first_);
    second_last_ = std::max(second_last_, other.second_last_);
    // The two sets may overlap.
    if (last_rank_ != other.last_rank_) {
      second_last_ = std::max(second_last_, std::min(last_, other.last_));
    }
    std::tie(last_, last_rank_) =
        std::max(std::tuple(last_, last_rank_), std::tuple(other.last_, other.last_rank_));
  }

  /// Converts times that came from another node to this node's clock. `ahead` is how far that
  /// node's clock is ahead of this one's. If that is unknown, or the times make no sense, they are
  /// dropped.
  void translate(std::optional<Duration> ahead) {
    std::int64_t first = 0;
    std::int64_t last = 0;
    if (!ahead || first_ > last_ || __builtin_sub_overflow(first_, ahead->count(), &first) ||
        __builtin_sub_overflow(last_, ahead->count(), &last)) {
      *this = {};
      return;
    }
    if (second_last_ < first_ || second_last_ > last_) {
      second_last_ = INT64_MIN;
    } else {
      second_last_ -= ahead->count();
    }
    first_ = first;
    last_ = last;
  }

  // These values may have come from other nodes, so they cannot be trusted to be in range.
  Time first() const { return Time(Duration(first_)); }
  Time second_last() const { return Time(Duration(second_last_)); }
  Time last() const { return Time(Duration(last_)); }
  shm::Rank last_rank() const { return last_rank_; }

  void fields(auto& codec) { codec(first_, second_last_, last_, last_rank_); }

 private:
  std::int64_t first_ = INT64_MAX;
  std::int64_t second_last_ = INT64_MIN;
  std::int64_t last_ = INT64_MIN;
  shm::Rank last_rank_{kNobody};
};

}  // namespace huddle::daemon
