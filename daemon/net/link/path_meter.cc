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
/// Each connection has a few frames under way when an epoch ends, which must be a small share of
/// it.
constexpr double kEpochFramesPerConnection = 20;
/// Twice the width must gain this much, and half may lose that much.
constexpr double kWorthwhileGain = 1.15;
constexpr double kNegligibleLoss = 0.92;
/// A trial slows the path while its connections speed up or drain, so trials must be rare. These
/// count epochs: before the first trial, and after one that has failed.
constexpr std::uint32_t kFirstWait = 6;
constexpr std::uint32_t kLeastWait = 32;
constexpr std::uint32_t kLongestWait = 512;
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
    set_width(kFirstWidth);
    wider_.epochs_to_wait = kFirstWait;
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
      epoch_.bytes >= kEpochFramesPerConnection * width_ * kMaxFrameBytes) {
    end_epoch();
  }
}

bool PathMeter::is_stale(Time now) const {
  // Trying a slow path holds up a call for one frame's time, which must stay a small share.
  return outstanding_ == 0 &&
         Seconds(now - last_event_).count() * rate() >= std::max(rate(), 100.0 * kMaxFrameBytes);
}

void PathMeter::set_width(std::uint32_t width) {
  width_ = width;
  is_settling_ = true;
}

void PathMeter::end_epoch() {
  const double rate = std::exchange(epoch_, {}).rate();
  if (std::exchange(is_settling_, false) || (settled_width_ != 0 && !end_trial(rate))) return;

  const bool may_narrow =
      narrower_.is_due() && width_ > (round_trip_ < kLongPath ? 1 : kFirstWidth);
  const bool may_widen = wider_.is_due() && width_ < kMaxWidth;
  if (!may_narrow && !may_widen) return;
  settled_width_ = width_;
  // One epoch's rate is noisy, and a doubt is settled in favour of fewer connections.
  settled_rate_ = may_narrow ? std::min(rate, recent_.rate()) : std::max(rate, recent_.rate());
  set_width(may_narrow ? width_ / 2 : 2 * width_);
}

bool PathMeter::end_trial(double rate) {
  const std::uint32_t before = std::exchange(settled_width_, 0);
  const bool is_wider = width_ > before;
  Direction& tried = is_wider ? wider_ : narrower_;
  Direction& other = is_wider ? narrower_ : wider_;
  if (rate >= settled_rate_ * (is_wider ? kWorthwhileGain : kNegligibleLoss)) {
    tried = {};
    other.epochs_to_wait = std::max(other.epochs_to_wait, kFirstWait);
    return true;
  }
  tried.epochs_to_wait = tried.last_wait =
      std::clamp(4 * tried.last_wait, kLeastWait, kLongestWait);
  set_width(before);
  return false;
}

}  // namespace huddle::daemon
