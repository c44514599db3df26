// The arithmetic on one element: load, combine, finish and store.
//
// This is plain scalar code that a CUDA compiler accepts. It has no branches, so the same source
// also works on the compiler's vector types. The template parameter `Width` says how many elements
// a value holds: it is Scalar, from this file, or Simd, from simd.h. variant.h explains the unnamed
// namespace.
#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>
#include <type_traits>

#if defined(__CUDACC__)
#define HUDDLE_ELEMENT_FUNCTION __host__ __device__ __forceinline__
#else
#define HUDDLE_ELEMENT_FUNCTION [[gnu::always_inline]] inline
#endif

namespace huddle::kernels {
namespace {

/// A T if `Width` is Scalar, and otherwise a vector of them.
template <class T, class Width>
using Pack = typename Width::template Of<T>;

struct Scalar {
  static constexpr int kCount = 1;
  static constexpr bool kHasFloat16Instructions = false;

  template <class T>
  using Of = T;

  template <class T, class From>
  HUDDLE_ELEMENT_FUNCTION static T convert(From value) {
    return static_cast<T>(value);
  }
};

template <class To, class From>
HUDDLE_ELEMENT_FUNCTION To same_bits(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof(To));
  return to;
}

/// Replaces any NaN with the one quiet NaN. CPUs differ in which NaN an operation yields, and
/// results must have the same bits everywhere.
template <class T, class Floats>
HUDDLE_ELEMENT_FUNCTION Floats with_one_nan(Floats value) {
  return value <= static_cast<T>(INFINITY) ? value : static_cast<T>(NAN);
}

// A format says how buffers hold a value (Stored) and how it is accumulated (Value).

/// The format of integers, float32 and float64. Value is wider than Stored only for an integer AVG.
template <class StoredType, class ValueType = StoredType>
struct Native {
  using Stored = StoredType;
  using Value = ValueType;

  template <class Width>
  HUDDLE_ELEMENT_FUNCTION static Pack<Value, Width> load(Pack<Stored, Width> stored) {
    return Width::template convert<Value>(stored);
  }

  template <class Width>
  HUDDLE_ELEMENT_FUNCTION static Pack<Stored, Width> store(Pack<Value, Width> value) {
    if constexpr (std::is_floating_point_v<Value>) value = with_one_nan<Value>(value);
    return Width::template convert<Stored>(value);
  }
};

struct Bool {
  using Stored = std::uint8_t;
  using Value = std::uint8_t;

  template <class Width>
  HUDDLE_ELEMENT_FUNCTION static Pack<Value, Width> load(Pack<Stored, Width> stored) {
    return stored == 0 ? stored : Value{1};
  }

  template <class Width>
  HUDDLE_ELEMENT_FUNCTION static Pack<Stored, Width> store(Pack<Value, Width> value) {
    return value;
  }
};

/// The upper half of a float32.
struct BFloat16 {
  using Stored = std::uint16_t;
  using Value = float;

  template <class Width>
  HUDDLE_ELEMENT_FUNCTION static Pack<Value, Width> load(Pack<Stored, Width> stored) {
    return same_bits<Pack<float, Width>>(Width::template convert<std::uint32_t>(stored) << 16);
  }

  template <class Width>
  HUDDLE_ELEMENT_FUNCTION static Pack<Stored, Width> store(Pack<Value, Width> value) {
    const auto bits = same_bits<Pack<std::uint32_t, Width>>(with_one_nan<float>(value));
    // Round to nearest even. Adding just under half a unit carries for values above the midpoint,
    // and adding the last kept bit makes a tie carry only if that bit is odd.
    return Width::template convert<Stored>((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
  }
};

/// IEEE 754 binary16: a sign, 5 bits of exponent and 10 of fraction.
struct Float16 {
  using Stored = std::uint16_t;
  using Value = float;

  static constexpr int kDroppedBits = 23 - 10;
  static constexpr int kBiasDifference = (127 - 15) << 23;
  static constexpr int kSmallestNormal = 0x0400;
  static constexpr int kInfinity = 0x7c00;
  static constexpr int kQuietNan = 0x7e00;
  static constexpr int kSign = 0x8000;

  template <class Width>
  HUDDLE_ELEMENT_FUNCTION static Pack<Value, Width> load(Pack<Stored, Width> stored) {
    if constexpr (Width::kHasFloat16Instructions) {
      return Width::from_float16(stored);
    } else {
      using Bits = Pack<std::int32_t, Width>;
      const Bits bits = Width::template convert<std::int32_t>(stored);
      const Bits magnitude = bits & ~kSign;
      const Bits normal = (magnitude << kDroppedBits) + kBiasDifference;
      const Bits subnormal = same_bits<Bits>(Width::template convert<float>(magnitude) * 0x1p-24F);
      const Bits finite = magnitude < kSmallestNormal ? subnormal : normal;
      // For infinity and NaN, adding the difference twice turns float16's all-ones exponent into
      // float32's.
      const Bits wide = magnitude < kInfinity ? finite : normal + kBiasDifference;
      return same_bits<Pack<float, Width>>(wide | (bits & kSign) << 16);
    }
  }

  template <class Width>
  HUDDLE_ELEMENT_FUNCTION static Pack<Stored, Width> store(Pack<Value, Width> value) {
    if constexpr (Width::kHasFloat16Instructions) {
      return Width::to_float16(with_one_nan<float>(value));
    } else {
      using Bits = Pack<std::uint32_t, Width>;
      const Bits bits = same_bits<Bits>(value);
      const Bits magnitude = bits & INT32_MAX;
      const auto absolute = same_bits<Pack<float, Width>>(magnitude);
      const Bits normal =
          (magnitude - kBiasDifference + 0xfff + (magnitude >> kDroppedBits & 1)) >> kDroppedBits;
      // From 0.5 to 1, float32 has the spacing of float16's subnormals, so the addition rounds.
      const Bits subnormal = same_bits<Bits>(absolute + 0.5F) - same_bits<std::uint32_t>(0.5F);
      const Bits finite = absolute < 0x1p-14F ? subnormal : normal;
      const Bits number = (absolute < 0x1p16F ? finite : kInfinity) | (bits >> 16 & kSign);
      return Width::template convert<Stored>(absolute <= INFINITY ? number : kQuietNan);
    }
  }
};

// An operation combines two values. Add and Multiply get integers as unsigned, so that they wrap.

struct Add {
  template <class T, class Width>
  HUDDLE_ELEMENT_FUNCTION static Pack<T, Width> combine(Pack<T, Width> a, Pack<T, Width> b) {
    return a + b;
  }
};

/// The sum of an integer AVG. T is wide enough for 65,536 ranks. But partials come from other
/// processes and may hold anything, so the addition is unsigned, to keep an overflow from being
/// undefined behaviour.
struct AddExactly {
  template <class T, class Width>
  HUDDLE_ELEMENT_FUNCTION static T combine(T a, T b) {
    return static_cast<T>(static_cast<__uint128_t>(a) + static_cast<__uint128_t>(b));
  }
};

struct Multiply {
  template <class T, class Width>
  HUDDLE_ELEMENT_FUNCTION static Pack<T, Width> combine(Pack<T, Width> a, Pack<T, Width> b) {
    if constexpr (std::is_same_v<Pack<T, Width>, std::uint16_t>) {
      return std::uint32_t{a} * b;  // Promoted to int, the product could overflow.
    } else {
      return a * b;
    }
  }
};

/// On floats, IEEE 754's `minimum`: NaN wins, and -0 is less than +0.
struct Minimum {
  template <class T, class Width>
  HUDDLE_ELEMENT_FUNCTION static Pack<T, Width> combine(Pack<T, Width> a, Pack<T, Width> b) {
    const Pack<T, Width> one_way = a < b ? a : b;
    if constexpr (std::is_floating_point_v<T>) {
      // The two results differ only for zeros and NaN. There, ORing them keeps the minus sign or
      // the NaN.
      using Bits = Pack<std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>, Width>;
      const Pack<T, Width> other_way = b < a ? b : a;
      return same_bits<Pack<T, Width>>(same_bits<Bits>(one_way) | same_bits<Bits>(other_way));
    } else {
      return one_way;
    }
  }
};

struct Maximum {
  template <class T, class Width>
  HUDDLE_ELEMENT_FUNCTION static Pack<T, Width> combine(Pack<T, Width> a, Pack<T, Width> b) {
    if constexpr (std::is_floating_point_v<T>) {
      return -Minimum::combine<T, Width>(-a, -b);
    } else {
      return a < b ? b : a;
    }
  }
};

struct And {
  template <class T, class Width>
  HUDDLE_ELEMENT_FUNCTION static Pack<T, Width> combine(Pack<T, Width> a, Pack<T, Width> b) {
    return a & b;
  }
};

struct Or {
  template <class T, class Width>
  HUDDLE_ELEMENT_FUNCTION static Pack<T, Width> combine(Pack<T, Width> a, Pack<T, Width> b) {
    return a | b;
  }
};

struct Xor {
  template <class T, class Width>
  HUDDLE_ELEMENT_FUNCTION static Pack<T, Width> combine(Pack<T, Width> a, Pack<T, Width> b) {
    return a ^ b;
  }
};

/// Whether a fold with this operation can be the one that finishes an AVG, and so has to divide.
template <class Operation, class Value>
constexpr bool kMayDivide = std::is_same_v<Operation, AddExactly> ||
                            (std::is_same_v<Operation, Add> && std::is_floating_point_v<Value>);

/// Scales an input of PREMUL_SUM. For an integer dtype, the scale fits in an int64, and wraps to T.
template <class T, class Width>
HUDDLE_ELEMENT_FUNCTION Pack<T, Width> scaled(Pack<T, Width> value, double scale) {
  using Whole = std::conditional_t<std::is_floating_point_v<T>, double, std::int64_t>;
  const auto factor = static_cast<T>(static_cast<Whole>(scale));
  // Subtracting a vector of zeros broadcasts the factor. Unlike adding them, it keeps the sign of
  // -0.
  return Multiply::combine<T, Width>(value, factor - Pack<T, Width>{});
}

/// Finishes an AVG. Integers truncate toward zero.
template <class T, class Width>
HUDDLE_ELEMENT_FUNCTION Pack<T, Width> divided(Pack<T, Width> sum, std::uint32_t ranks) {
  return sum / static_cast<T>(ranks);
}

}  // namespace
}  // namespace huddle::kernels
