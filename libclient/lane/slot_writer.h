#pragma once

#include "base/clock.h"
#include "kernels/copy.h"

namespace huddle::client {

/// Copies data into a rank's own lane slots, for other cores to read.
///
/// If the cores share a cache, it is quickest to leave the data there. Between chiplets or sockets,
/// a line takes several times as long from cache to cache as it does through memory. A virtual
/// machine does not say which case holds, and it can change. So this class times its copies, and
/// bypasses the cache while they are slow.
class SlotWriter {
 public:
  void copy(std::byte* to, const std::byte* from, std::size_t bytes) {
    if (bytes < kMinBytes) return kernels::copy(to, from, bytes);
    copy_large(to, from, bytes);
  }

 private:
  [[gnu::noinline]] void copy_large(std::byte* to, const std::byte* from, std::size_t bytes) {
    if (bypasses_left_ != 0) {
      --bypasses_left_;
      return kernels::copy_past_cache(to, from, bytes);
    }
    const Time start = Clock::now();
    kernels::copy(to, from, bytes);
    const auto nanoseconds = static_cast<std::size_t>((Clock::now() - start).count());
    slow_copies_ = nanoseconds * kMinBytesPerNanosecond > bytes ? slow_copies_ + 1 : 0;
    if (slow_copies_ >= kSlowInARow) bypasses_left_ = kBypasses;
  }

  /// Smaller copies are not timed, and always go through the cache.
  static constexpr std::size_t kMinBytes = 32 << 10;
  static constexpr std::size_t kMinBytesPerNanosecond = 4;
  /// One slow copy may only have been interrupted.
  static constexpr std::size_t kSlowInARow = 3;
  /// After this many copies past the cache, it tries the cache again.
  static constexpr std::size_t kBypasses = 64;

  std::size_t slow_copies_ = 0;
  std::size_t bypasses_left_ = 0;
};

}  // namespace huddle::client
