// A call runs in slices, each a small collective of its own on the same range of every block. That
// bounds the staging area and the daemon's memory, and lets one slice be copied while another is
// reduced and a third is sent.
#pragma once

#include <algorithm>
#include <cstdint>

namespace huddle::shm {

/// How many slices a group has under way at once, and so how many staging slots each rank has in
/// the control segment.
inline constexpr std::uint32_t kWindow = 4;
/// A long or wide path between nodes may get up to this many.
inline constexpr std::uint32_t kMaxWindow = 256;

/// No buffer can be larger, because a process cannot address more.
inline constexpr std::uint64_t kMaxBufferBytes = 1ULL << 47;

/// Cuts blocks of up to `longest` elements into slices of `step`.
class Slicing {
 public:
  Slicing() = default;
  Slicing(std::uint64_t longest, std::uint64_t step)
      : step_(step), slices_(static_cast<std::uint32_t>((longest + step - 1) / step)) {}

  std::uint32_t slices() const { return slices_; }
  std::uint64_t step() const { return step_; }
  std::uint64_t begin(std::uint32_t slice) const { return slice * step_; }
  /// How much of a block of `count` elements lies in a slice.
  std::uint64_t part_of(std::uint64_t count, std::uint32_t slice) const {
    return std::min(step_, count - std::min(count, begin(slice)));
  }

 private:
  std::uint64_t step_ = 1;
  std::uint32_t slices_ = 0;
};

}  // namespace huddle::shm
