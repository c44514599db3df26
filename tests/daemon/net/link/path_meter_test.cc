#include "daemon/net/link/path_meter.h"

#include <gtest/gtest.h>

#include <map>

#include "daemon/net/frame.h"

namespace huddle::daemon {
namespace {

using namespace std::chrono_literals;

constexpr double kGigabit = 125e6;

/// Keeps a modelled path full. Finding its width costs most in the first seconds.
class FullPath {
 public:
  explicit FullPath(Duration round_trip) { meter_.note_round_trip(round_trip); }

  /// Returns the width that it had for most of that time, and its share of the link's rate.
  std::pair<std::uint32_t, double> run(double link_rate, double flow_rate) {
    constexpr auto kLength = 20s;
    std::map<std::uint32_t, Duration> times;
    double bytes = 0;
    for (const Time end = now_ + kLength; now_ < end; bytes += kMaxFrameBytes) {
      const std::uint32_t width = std::max(meter_.width(), 1U);
      const auto time = std::chrono::ceil<Duration>(
          std::chrono::duration<double>(kMaxFrameBytes / std::min(link_rate, width * flow_rate)));
      meter_.on_assigned(kMaxFrameBytes, now_);
      meter_.on_acknowledged(kMaxFrameBytes, now_ += time);
      times[width] += time;
    }
    return {std::ranges::max_element(times, {}, [](const auto& it) { return it.second; })->first,
            bytes / (link_rate * kLength.count())};
  }

 private:
  PathMeter meter_;
  Time now_;
};

TEST(PathMeter, FindsTheFewestConnectionsThatFillAPath) {
  for (const std::uint32_t needed : {1U, 2U, 4U, 8U, 16U}) {
    const auto [width, share] = FullPath(100us).run(10 * kGigabit, 10 * kGigabit / needed);
    EXPECT_EQ(width, needed);
    EXPECT_GT(share, 0.95) << "with " << needed;
  }
}

TEST(PathMeter, KeepsSeveralConnectionsOnALongPath) {
  EXPECT_EQ(FullPath(50ms).run(kGigabit, kGigabit).first, 4);
}

TEST(PathMeter, FollowsAPathThatChanges) {
  FullPath path(100us);
  EXPECT_EQ(path.run(10 * kGigabit, 10 * kGigabit).first, 1);
  path.run(10 * kGigabit, 10 * kGigabit / 8);
  EXPECT_EQ(path.run(10 * kGigabit, 10 * kGigabit / 8).first, 8);
}

}  // namespace
}  // namespace huddle::daemon
