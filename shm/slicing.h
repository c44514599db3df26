// A call runs in slices, each a small collective of its own. That bounds the staging area and the
// daemon's memory, and lets one slice be copied while another is reduced and a third is sent.
#pragma once

#include <cstddef>
#include <cstdint>

namespace huddle::shm {

/// The slices that a group has under way at once, and so the staging slots of each rank.
inline constexpr std::uint32_t kWindow = 4;

/// More than a process can address.
inline constexpr std::uint64_t kMaxBufferBytes = 1ULL << 47;

/// Cuts `count` elements into slices of `step`. The last may be shorter.
class Slicing {
 public:
  Slicing() = default;
  Slicing(std::uint64_t count, std::uint64_t step);

  std::uint32_t slices() const { return slices_; }
  std::uint64_t begin(std::uint32_t slice) const { return slice * step_; }
  std::uint64_t count(std::uint32_t slice) const;

 private:
  std::uint64_t count_ = 0;
  std::uint64_t step_ = 1;
  std::uint32_t slices_ = 0;
};

}  // namespace huddle::shm
