#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <utility>

#include "base/clock.h"

namespace huddle::client {

/// Decides whether the large blocks of one kind of call move with one copy, through the kernel, or
/// with two, through shared memory.
///
/// Neither is always quicker. The kernel pins each page before it copies it, which on some machines
/// takes three times as long as the copy. And two copies run on two cores at once, if the ranks
/// have cores to themselves. So this times both for each size, uses the quicker, and now and then
/// tries the other again.
class CopyChoice {
 public:
  /// Smaller blocks always go through shared memory.
  static constexpr std::size_t kMinBytes = 64 << 10;
  static constexpr std::size_t kSizes = 12;

  /// Each size is twice the one before it. `bytes` must be at least kMinBytes.
  static std::size_t size_of(std::size_t bytes) {
    return std::min<std::size_t>(std::bit_width(bytes / kMinBytes), kSizes) - 1;
  }

  /// These two work on a mask that has a bit for each size.
  static bool has_size(std::uint16_t sizes, std::size_t bytes) {
    return bytes >= kMinBytes && (sizes >> size_of(bytes) & 1) != 0;
  }
  static void set_size(std::uint16_t& sizes, std::size_t bytes, bool value) {
    const unsigned bit = 1U << size_of(bytes);
    sizes = static_cast<std::uint16_t>(value ? sizes | bit : sizes & ~bit);
  }

  /// The sizes whose next block should take one copy. The bits above kSizes are always set, so that
  /// only a rank that cannot read its peers publishes 0.
  std::uint16_t one_copy_sizes() const { return one_copy_sizes_; }
  bool takes_one_copy(std::size_t bytes) const { return has_size(one_copy_sizes_, bytes); }

  /// Moves on to the next block of this size.
  void count(std::size_t bytes) {
    Size& size = sizes_[size_of(bytes)];
    const float one = size.one_copy.best();
    const float two = size.two_copies.best();
    bool takes_one = one < two;
    // A few blocks that were disturbed can change the winner, so a new one is soon put to the test.
    if (std::exchange(size.has_one_won, takes_one) != takes_one) size.trial_period = 1;
    if (++size.blocks < kSamples) {
      takes_one = true;
    } else if (size.blocks < 2 * kSamples + kWarmUpBytes / bytes) {
      takes_one = false;
    } else if (static_cast<float>(++size.since_trial) * std::min(one, two) >
               size.trial_period * std::min(std::max(one, two), kWorstRatio * std::min(one, two))) {
      size.since_trial = 0;
      size.trial_period = std::min(2 * size.trial_period, kMaxTrialPeriod);
      takes_one = !takes_one;
    }
    set_size(one_copy_sizes_, bytes, takes_one);
  }

  void record(std::size_t bytes, bool took_one_copy, Duration time) {
    Size& size = sizes_[size_of(bytes)];
    (took_one_copy ? size.one_copy : size.two_copies)
        .add(static_cast<float>(time.count()) / static_cast<float>(bytes));
  }

 private:
  static constexpr std::size_t kSamples = 4;
  /// Until this much has passed through shared memory, its pages are being touched for the first
  /// time.
  static constexpr std::size_t kWarmUpBytes = 2 << 20;
  /// In the long run, the slower way is tried once in so many blocks, times how much slower it is.
  /// That costs about 1% of the time.
  static constexpr float kMaxTrialPeriod = 64;
  static constexpr float kWorstRatio = 8;

  /// The latest times for each byte. The best of them counts, since page faults and the scheduler
  /// only ever add time.
  class Samples {
   public:
    Samples() { times_.fill(1e6F); }
    void add(float time) { times_[next_++ % kSamples] = time; }
    float best() const { return std::ranges::min(times_); }

   private:
    std::array<float, kSamples> times_;
    std::uint32_t next_ = 0;
  };

  struct Size {
    Samples one_copy;
    Samples two_copies;
    std::uint64_t blocks = 0;
    std::uint32_t since_trial = 0;
    float trial_period = 1;
    bool has_one_won = false;
  };

  std::array<Size, kSizes> sizes_;
  std::uint16_t one_copy_sizes_ = UINT16_MAX;
};

}  // namespace huddle::client
