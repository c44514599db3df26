#include "daemon/net/link/path_meter.h"

#include <algorithm>

#include "daemon/net/frame.h"

namespace huddle::daemon {
namespace {

using namespace std::chrono_literals;
using Seconds = std::chrono::duration<double>;

/// A path that turns out to need fewer loses nothing by starting with these.
constexpr std::uint32_t kFirstWidth = 4;
constexpr double kBytesBeforeWidening = 1 << 20;
/// Older measurements count for half, each time that this much has been added.
constexpr double kHalfLifeSeconds = 0.1;
constexpr double kLeastEpochSeconds = 0.02;
constexpr double kLeastEpochFrames = 16;
/// Twice the width must gain this much, and half may lose that much.
constexpr double kWorthwhileGain = 1.12;
constexpr double kNegligibleLoss = 0.94;
/// On a longer path, queues add little to a small call's time, and a connection that has been left
/// idle takes long to regain its speed.
constexpr auto kLongPath = 2ms;

}  // namespace

void PathMeter::note_round_trip(Duration round_trip) {
  if (round_trip_ == Duration() || round_trip < round_trip_) round_trip_ = round_trip;
}

void PathMeter::on_assigned(std::size_t bytes, Time now) {
  if (outstanding_ == 0) last_event_ = now;
  outstanding_ += bytes;
  if (width_ == 0 && recent_.bytes + static_cast<double>(outstanding_) >= kBytesBeforeWidening) {
    width_ = kFirstWidth;
    epochs_to_skip_ = 1;
  }
}

void PathMeter::on_acknowledged(std::size_t bytes, Time now) {
  outstanding_ -= bytes;
  const double seconds = Seconds(now - std::exchange(last_event_, now)).count();
  const double round_trip = Seconds(round_trip_).count();
  if (recent_.seconds > 2 * std::max(kHalfLifeSeconds, 2 * round_trip) &&
      recent_.bytes > 2 * kBytesBeforeWidening) {
    recent_ = {recent_.bytes / 2, recent_.seconds / 2};
  }
  for (Sample* sample : {&recent_, &epoch_}) {
    sample->bytes += static_cast<double>(bytes);
    sample->seconds += seconds;
  }
  if (width_ != 0 && epoch_.seconds >= std::max(kLeastEpochSeconds, 8 * round_trip) &&
      epoch_.bytes >= std::max(kLeastEpochFrames, 6.0 * width_) * kMaxFrameBytes) {
    end_epoch();
  }
}

bool PathMeter::is_stale(Time now) const {
  // Trying a slow path holds up a call for one frame's time, which must stay a small share.
  return outstanding_ == 0 && Seconds(now - last_event_).count() * rate() >=
                                  std::max(rate(), 100.0 * kMaxFrameBytes);
}

void PathMeter::end_epoch() {
  const double rate = std::exchange(epoch_, {}).rate();
  if (epochs_to_skip_ != 0) {
    --epochs_to_skip_;
    return;
  }
  if (settled_width_ != 0) {
    const std::uint32_t before = std::exchange(settled_width_, 0);
    if (rate < settled_rate_ * (tries_more_ ? kWorthwhileGain : kNegligibleLoss)) {
      width_ = before;
      tries_more_ = !tries_more_;
      // Trials become rare once both directions have failed.
      epochs_to_skip_ = ++failed_trials_ < 2 ? 1 : 1U << std::min(2 + failed_trials_, 8U);
      return;
    }
    failed_trials_ = 0;
  }
  const std::uint32_t least = round_trip_ > kLongPath ? kFirstWidth : 1;
  tries_more_ = width_ <= least || (tries_more_ && width_ < kMaxWidth);
  settled_width_ = std::exchange(width_, tries_more_ ? 2 * width_ : width_ / 2);
  settled_rate_ = rate;
  // In the first epoch, connections open and speed up, or drain.
  epochs_to_skip_ = 1;
}

}  // namespace huddle::daemon
