#pragma once

#include <cstddef>
#include <cstdint>
#include <ctime>

#include "libclient/memory/heap.h"

namespace huddle::client {

/// Remembers the last range that was found to be valid host memory. Finding that out again would
/// take a third of a small call's time.
///
/// It forgets at any huddle_alloc or huddle_free, and after a few milliseconds, since the program
/// may have unmapped the range and got GPU memory at the same address.
class CheckedRange {
 public:
  /// Changes whenever the ranges must be checked again.
  static std::uint64_t epoch() {
    timespec now{};
    clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
    return static_cast<std::uint64_t>(now.tv_sec * 1'000'000'000 + now.tv_nsec) + heap_changes;
  }

  /// False if Buffer::of would throw, or find the memory on a GPU.
  bool is_host_memory(const void* data, std::size_t bytes, std::uint64_t epoch) noexcept {
    return bytes == 0 || (data == data_ && bytes <= bytes_ && epoch == epoch_) ||
           check(data, bytes, epoch);
  }

 private:
  bool check(const void* data, std::size_t bytes, std::uint64_t epoch) noexcept;

  const void* data_ = nullptr;
  std::size_t bytes_ = 0;
  std::uint64_t epoch_ = 0;
};

}  // namespace huddle::client
