#pragma once

#include <cstddef>

namespace huddle {

inline constexpr std::size_t kCacheLine = 64;

/// Copies memory that another process may be writing. The compiler cannot go back to the original.
template <class T>
T snapshot(const T& shared) {
  T copy = shared;
  asm volatile("" : : "r"(&copy) : "memory");
  return copy;
}

}  // namespace huddle
