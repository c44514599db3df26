// Bulk copies that avoid the cases in which memcpy is slow on some processors.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>

#if defined(__x86_64__)
#include <emmintrin.h>
#endif

namespace huddle::kernels {

/// Whether the offset of `to` in its page is greater than that of `from`, but by less than `bytes`.
/// That is typical of a large malloc'd destination and a page-aligned source. In an upward copy,
/// the processor then mistakes each load for one that depends on a recent store (4K aliasing).
inline bool is_just_ahead(const std::byte* to, const std::byte* from, std::size_t bytes) {
  const std::size_t skew =
      (reinterpret_cast<std::uintptr_t>(to) - reinterpret_cast<std::uintptr_t>(from)) % 4096;
  return skew != 0 && skew < bytes;
}

/// memcpy for bulk data.
///
/// glibc copies large ranges with `rep movsb`. On AMD's Zen 3, that is ten times slower when the
/// destination is just ahead of the source. Such a copy is therefore cut into short ones, for which
/// glibc uses vector instructions.
inline void copy(std::byte* to, const std::byte* from, std::size_t bytes) {
  constexpr std::size_t kShort = 2048;
  if (bytes <= kShort) {
    // The compiler must not see this bound either.
    asm("" : "+r"(bytes));
    if (bytes != 0) std::memcpy(to, from, bytes);
    return;
  }
  std::size_t step = is_just_ahead(to, from, 64) ? kShort : bytes;
  // Hide the value from the compiler. If it knew a bound on the length, it would emit `rep movs`
  // itself.
  asm("" : "+r"(step));
  for (std::size_t done = 0; done < bytes; done += step) {
    std::memcpy(to + done, from + done, std::min(step, bytes - done));
  }
}

/// Like `copy`, but on x86-64 it uses non-temporal stores, which bypass the cache. Later stores are
/// ordered after them.
[[gnu::noinline]] inline void copy_past_cache(std::byte* to, const std::byte* from,
                                              std::size_t bytes) {
#if defined(__x86_64__)
  constexpr std::size_t kLine = 64;
  // The processor's own prefetching stops at the end of each page.
  constexpr std::size_t kLinesAhead = 64;
  const std::size_t head = std::min(bytes, -reinterpret_cast<std::uintptr_t>(to) % kLine);
  const std::size_t lines = (bytes - head) / kLine;
  const std::size_t tail = head + lines * kLine;
  // If the destination is just ahead, copying upwards takes twice as long on Intel's Ice Lake.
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
    // Keep the compiler from putting loads between the stores of one line, which is 40 times as
    // slow on Ice Lake.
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
