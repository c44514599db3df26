#include "shm/slicing.h"

#include <algorithm>

namespace huddle::shm {

Slicing::Slicing(std::uint64_t count, std::uint64_t step)
    : count_(count), step_(step), slices_(static_cast<std::uint32_t>((count + step - 1) / step)) {}

std::uint64_t Slicing::count(std::uint32_t slice) const {
  return std::min(step_, count_ - begin(slice));
}

}  // namespace huddle::shm
