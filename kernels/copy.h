#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>

#if defined(__x86_64__)
#include <emmintrin.h>
#endif

namespace huddle::kernels {

/// Whether `to` is further into its page than `from`, but by less than `bytes`, as a large malloc'd
/// buffer is against a page-aligned one. A processor then takes each load of an upward copy for one
/// of what it has just stored.
inline bool is_just_ahead(const std::byte* to, const std::byte* from, std::size_t bytes) {
  const std::size_t skew =
      (reinterpret_cast<std::uintptr_t>(to) - reinterpret_cast<std::uintptr_t>(from)) % 4096;
  return skew != 0 && skew < bytes;
}

/// memcpy, for bulk data.
///
/// glibc copies large ranges with `rep movsb`. On AMD's Zen 3 that is ten times slower when the
/// destination is just ahead. Short copies use vector instructions instead.
inline void copy(std::byte* to, const std::byte* from, std::size_t bytes) {
  constexpr std::size_t kShort = 2048;
  std::size_t step = is_just_ahead(to, from, 64) ? kShort : bytes;
  // Given a bound on the length, the compiler would put `rep movs` right back.
  asm("" : "+r"(step));
  for (std::size_t done = 0; done < bytes; done += step) {
    std::memcpy(to + done, from + done, std::min(step, bytes - done));
  }
}

/// The same, but on x86-64 it writes straight to memory. Later stores are ordered after it.
inline void copy_past_cache(std::byte* to, const std::byte* from, std::size_t bytes) {
#if defined(__x86_64__)
  constexpr std::size_t kLine = 64;
  // The processor's own prefetching stops at the end of each page.
  constexpr std::size_t kLinesAhead = 64;
  const std::size_t head = std::min(bytes, -reinterpret_cast<std::uintptr_t>(to) % kLine);
  const std::size_t lines = (bytes - head) / kLine;
  const std::size_t tail = head + lines * kLine;
  // Upwards, such a copy takes twice as long on Intel's Ice Lake.
  const bool goes_down = is_just_ahead(to, from, 256);
  const auto offset_of = [&](std::size_t line) {
    return head + (goes_down ? lines - 1 - line : line) * kLine;
  };
  std::memcpy(to, from, head);
  for (std::size_t line = 0; line < lines; ++line) {
    _mm_prefetch(from + offset_of(std::min(line + kLinesAhead, lines - 1)), _MM_HINT_T1);
    const auto* source = reinterpret_cast<const __m128i*>(from + offset_of(line));
    auto* target = reinterpret_cast<__m128i*>(to + offset_of(line));
    __m128i first = _mm_loadu_si128(source);
    __m128i second = _mm_loadu_si128(source + 1);
    __m128i third = _mm_loadu_si128(source + 2);
    __m128i fourth = _mm_loadu_si128(source + 3);
    // The compiler might put loads between the line's stores, which is 40 times as slow there.
    asm("" : "+x"(first), "+x"(second), "+x"(third), "+x"(fourth));
    _mm_stream_si128(target, first);
    _mm_stream_si128(target + 1, second);
    _mm_stream_si128(target + 2, third);
    _mm_stream_si128(target + 3, fourth);
  }
  std::memcpy(to + tail, from + tail, bytes - tail);
  _mm_sfence();
#else
  copy(to, from, bytes);
#endif
}

}  // namespace huddle::kernels
