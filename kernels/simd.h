// Lets the operations of element.h work on a vector register of elements at once. Everything that
// is particular to an instruction set is here. variant.h explains the unnamed namespace.
#pragma once

#include <cstdint>
#include <utility>

#if defined(__F16C__) || defined(__AVX512F__)
#include <immintrin.h>
#endif

#include "kernels/element.h"

namespace huddle::kernels {
namespace {

template <class T, int kWidth>
struct Vector {
  // GCC ignores the attribute on an alias template.
  typedef T Type __attribute__((vector_size(sizeof(T) * kWidth)));
};

template <int kWidth>
struct Float16Instructions {
  static constexpr bool kHasFloat16Instructions = false;
};

#if defined(__F16C__)
template <>
struct Float16Instructions<8> {
  static constexpr bool kHasFloat16Instructions = true;
  using Halves = Vector<std::uint16_t, 8>::Type;

  HUDDLE_ELEMENT_FUNCTION static __m256 from_float16(Halves halves) {
    return _mm256_cvtph_ps(same_bits<__m128i>(halves));
  }
  HUDDLE_ELEMENT_FUNCTION static Halves to_float16(__m256 floats) {
    return same_bits<Halves>(_mm256_cvtps_ph(floats, _MM_FROUND_TO_NEAREST_INT));
  }
};
#endif

#if defined(__AVX512F__)
template <>
struct Float16Instructions<16> {
  static constexpr bool kHasFloat16Instructions = true;
  using Halves = Vector<std::uint16_t, 16>::Type;
  /// The intrinsics without a mask draw a false -Wmaybe-uninitialized from GCC 12.
  static constexpr __mmask16 kFullMask = 0xffff;

  HUDDLE_ELEMENT_FUNCTION static __m512 from_float16(Halves halves) {
    return _mm512_maskz_cvtph_ps(kFullMask, same_bits<__m256i>(halves));
  }
  HUDDLE_ELEMENT_FUNCTION static Halves to_float16(__m512 floats) {
    return same_bits<Halves>(_mm512_maskz_cvtps_ph(kFullMask, floats, _MM_FROUND_TO_NEAREST_INT));
  }
};
#endif

template <int kWidth>
struct Simd : Float16Instructions<kWidth> {
  static constexpr int kCount = kWidth;

  template <class T>
  using Of = typename Vector<T, kWidth>::Type;

  template <class T, class From>
  HUDDLE_ELEMENT_FUNCTION static Of<T> convert(From value) {
    if constexpr (sizeof(Of<T>) > sizeof(From) && sizeof(Of<T>) > 16) {
      return widen<T>(value, std::make_integer_sequence<int, kWidth>{});
    } else {
      return __builtin_convertvector(value, Of<T>);
    }
  }

 private:
  /// GCC 12 makes one instruction of this on AVX, and four of __builtin_convertvector.
  template <class T, class From, int... kIndex>
  HUDDLE_ELEMENT_FUNCTION static Of<T> widen(From value, std::integer_sequence<int, kIndex...>) {
    return Of<T>{static_cast<T>(value[kIndex])...};
  }
};

}  // namespace
}  // namespace huddle::kernels
