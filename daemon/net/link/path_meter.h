#pragma once

#include <cstddef>
#include <cstdint>

#include "base/clock.h"

namespace huddle::daemon {

/// Measures what one path carries, and finds its width: how many connections it takes to fill it.
///
/// One connection is not always enough. Clouds cap each flow, the kernel limits a socket's buffer
/// on a long path, and one thread encrypts only so fast. But each connection that is not needed
/// lengthens the queues that small calls wait in, and the tail of each large one. Nothing tells
/// which case applies, so the meter tries half or twice the width now and then, and keeps the least
/// that loses nothing.
class PathMeter {
 public:
  static constexpr std::uint32_t kMaxWidth = 16;

  void note_round_trip(Duration round_trip);
  /// Each counts the bytes of bulk frames.
  void on_assigned(std::size_t bytes, Time now);
  void on_acknowledged(std::size_t bytes, Time now);
  void on_lost(std::size_t bytes) { outstanding_ -= bytes; }

  /// The shortest that has been seen, or 0.
  Duration round_trip() const { return round_trip_; }
  /// In bytes a second, while it had any outstanding. It is 0 until that is known.
  double rate() const { return recent_.rate(); }
  std::size_t outstanding() const { return outstanding_; }
  /// Whether the path has been left unused for so long that its rate is worth measuring again.
  bool is_stale(Time now) const;
  /// It is 0 until the path has carried enough to be worth more connections.
  std::uint32_t width() const { return width_; }

 private:
  struct Sample {
    double bytes = 0;
    double seconds = 0;

    double rate() const { return seconds > 0 ? bytes / seconds : 0; }
  };

  /// When to try one way of changing the width.
  struct Direction {
    std::uint32_t epochs_to_wait = 0;
    std::uint32_t last_wait = 0;

    /// Counts an epoch.
    bool is_due() {
      if (epochs_to_wait != 0) --epochs_to_wait;
      return epochs_to_wait == 0;
    }
  };

  void set_width(std::uint32_t width);
  void end_epoch();
  /// Returns whether the new width is kept.
  bool end_trial(double rate);

  Duration round_trip_{};
  std::size_t outstanding_ = 0;
  Time last_event_;
  Sample recent_;

  std::uint32_t width_ = 0;
  /// The width stays the same for an epoch, which is long enough to give a rate.
  Sample epoch_;
  /// The first epoch at a new width does not count, since connections open and speed up, or drain.
  bool is_settling_ = false;
  /// During a trial, the width that it started from and the rate with that.
  std::uint32_t settled_width_ = 0;
  double settled_rate_ = 0;
  Direction wider_;
  Direction narrower_;
};

}  // namespace huddle::daemon
