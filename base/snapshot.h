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

/// The same for one number, which stays in a register.
template <class T>
T read_once(const T& shared) {
  return __atomic_load_n(&shared, __ATOMIC_RELAXED);
}

/// Orders all earlier loads and stores before all later ones. GCC refuses std::atomic_thread_fence
/// under ThreadSanitizer, which cannot follow memory that other processes write anyway.
inline void full_fence() { __sync_synchronize(); }

}  // namespace huddle
