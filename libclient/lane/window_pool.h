#pragma once

#include <algorithm>
#include <array>

#include "shm/memory/p2p_lane.h"

namespace huddle::client {

/// Hands out windows from the pool in a rank's shm::WindowMemory, in whole pages. It goes round the
/// pool, because a cache line is slow to write while the core that last read it still has it.
class WindowPool {
 public:
  /// Returns a window of no bytes if there is no room.
  shm::Window take(std::size_t bytes) {
    const std::size_t wanted = pages_of(std::min(bytes, Memory::kMaxWindowBytes));
    std::size_t run = 0;
    for (std::size_t step = 0; wanted <= free_pages_ && step < kPages + wanted; ++step) {
      const std::size_t page = (next_ + step) % kPages;
      run = is_taken_[page] ? 0 : page == 0 ? 1 : run + 1;
      if (run < wanted) continue;
      next_ = page + 1;
      std::fill_n(is_taken_.begin() + (next_ - wanted), wanted, true);
      free_pages_ -= wanted;
      return {static_cast<std::uint32_t>((next_ - wanted) * Memory::kPage),
              static_cast<std::uint32_t>(wanted * Memory::kPage)};
    }
    return {};
  }

  void give_back(const shm::Window& window) {
    std::fill_n(is_taken_.begin() + pages_of(window.offset), pages_of(window.bytes), false);
    free_pages_ += pages_of(window.bytes);
  }

 private:
  using Memory = shm::WindowMemory;
  static constexpr std::size_t kPages = Memory::kPoolBytes / Memory::kPage;

  static std::size_t pages_of(std::size_t bytes) {
    return (bytes + Memory::kPage - 1) / Memory::kPage;
  }

  std::array<bool, kPages> is_taken_{};
  std::size_t free_pages_ = kPages;
  std::size_t next_ = 0;
};

}  // namespace huddle::client
