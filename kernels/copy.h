#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>

#if defined(__x86_64__)
#include <emmintrin.h>
#endif

namespace huddle::kernels {

/// memcpy, for bulk data.
///
/// glibc copies large ranges with `rep movsb`. On AMD's Zen 3 that is ten times slower when the
/// destination is a few bytes further into its page than the source, as a large malloc'd buffer is
/// against a page-aligned one. Short copies use vector instructions instead.
inline void copy(std::byte* to, const std::byte* from, std::size_t bytes) {
  constexpr std::size_t kShort = 2048;
  const std::size_t skew =
      (reinterpret_cast<std::uintptr_t>(to) - reinterpret_cast<std::uintptr_t>(from)) % 4096;
  std::size_t step = skew != 0 && skew < 64 ? kShort : bytes;
  // Given a bound on the length, the compiler would put `rep movs` right back.
  asm("" : "+r"(step));
  for (std::size_t done = 0; done < bytes; done += step) {
    std::memcpy(to + done, from + done, std::min(step, bytes - done));
  }
}

/// The same, but on x86-64 it writes straight to memory. Later stores are ordered after it.
inline void copy_past_cache(std::byte* to, const std::byte* from, std::size_t bytes) {
#if defined(__x86_64__)
  constexpr std::size_t kStep = sizeof(__m128i);
  std::size_t done = std::min(bytes, -reinterpret_cast<std::uintptr_t>(to) % kStep);
  std::memcpy(to, from, done);
  for (; done + kStep <= bytes; done += kStep) {
    _mm_stream_si128(reinterpret_cast<__m128i*>(to + done),
                     _mm_loadu_si128(reinterpret_cast<const __m128i*>(from + done)));
  }
  std::memcpy(to + done, from + done, bytes - done);
  _mm_sfence();
#else
  copy(to, from, bytes);
#endif
}

}  // namespace huddle::kernels
