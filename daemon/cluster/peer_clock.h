#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "daemon/net/peer_timing.h"

namespace huddle::daemon {

/// Estimates the offset of a peer's steady clock, and the round trip to it, from the echoes of the
/// last few heartbeats.
class PeerClock {
 public:
  static constexpr std::size_t kSamples = 8;

  std::size_t samples() const { return std::min(taken_, kSamples); }

  /// A heartbeat left at `sent`, and was echoed when the peer's clock showed `theirs`.
  void add(std::int64_t sent, std::int64_t theirs, Time now) {
    const std::int64_t back = now.time_since_epoch().count();
    if (sent < 0 || sent > back || theirs < 0) return;
    samples_[taken_++ % kSamples] = {back - sent, theirs - (sent + (back - sent) / 2)};
    auto sorted = samples_;
    std::sort(sorted.begin(), sorted.begin() + static_cast<std::ptrdiff_t>(samples()));
    // A sample's error is at most half of its round trip, so the quickest sample is the best.
    timing_ = {Duration(sorted.front().second), Duration(sorted.front().first)};
    round_trip_ = Duration(sorted[samples() / 2].first);
  }

  /// Groups keep a pointer to this value.
  const PeerTiming& timing() const { return timing_; }
  /// The median, or 0 if there is no sample.
  Duration round_trip() const { return round_trip_; }

 private:
  /// Each is a round trip, and how far ahead it showed the peer's clock to be.
  std::array<std::pair<std::int64_t, std::int64_t>, kSamples> samples_{};
  std::size_t taken_ = 0;
  PeerTiming timing_;
  Duration round_trip_{};
};

}  // namespace huddle::daemon
