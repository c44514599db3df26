#include "tests/kernels/reference.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>

#include "kernels/types.h"

namespace huddle::kernels::reference {
namespace {

template <class T>
T read(const std::byte* from) {
  T value;
  std::memcpy(&value, from, sizeof(T));
  return value;
}

template <class T>
void write(T value, std::byte* to) {
  std::memcpy(to, &value, sizeof(T));
}

/// Converts a 16-bit float format by its mathematical definition, with no bit tricks.
struct ShortFloat {
  int fraction_bits;
  int bias;

  int unit() const { return 1 << fraction_bits; }
  int infinity() const { return (2 * bias + 1) * unit(); }

  double decode(int bits) const {
    const int magnitude = bits & 0x7fff;
    const int exponent = magnitude / unit();
    const int significand = magnitude % unit() + (exponent > 0 ? unit() : 0);
    double value = std::ldexp(significand, std::max(exponent, 1) - bias - fraction_bits);
    if (magnitude == infinity()) value = std::numeric_limits<double>::infinity();
    if (magnitude > infinity()) value = std::numeric_limits<double>::quiet_NaN();
    return bits == magnitude ? value : -value;
  }

  std::uint16_t encode(double value) const {
    if (std::isnan(value)) return infinity() + unit() / 2;
    const int sign = std::signbit(value) ? 0x8000 : 0;
    if (std::isinf(value)) return sign + infinity();
    const int exponent = std::max(std::ilogb(value), 1 - bias);
    const double significand = std::rint(std::ldexp(std::abs(value), fraction_bits - exponent));
    const int magnitude = (exponent + bias - 1) * unit() + static_cast<int>(significand);
    return sign + std::min(magnitude, infinity());
  }
};

constexpr ShortFloat kFloat16{.fraction_bits = 10, .bias = 15};
constexpr ShortFloat kBFloat16{.fraction_bits = 7, .bias = 127};

double combine_floats(huddle_op op, double a, double b) {
  if (op == HUDDLE_PRODUCT) return a * b;
  if (op != HUDDLE_MIN && op != HUDDLE_MAX) return a + b;
  if (std::isnan(a) || std::isnan(b)) return std::numeric_limits<double>::quiet_NaN();
  const bool a_is_less = a == b ? std::signbit(a) : a < b;
  return a_is_less == (op == HUDDLE_MIN) ? a : b;
}

void fold_float(const Fold& fold, std::size_t index, std::byte* result) {
  const Reduction& reduction = fold.reduction;
  // float64 has over twice float32's digits, so rounding a +, * or / through it changes nothing.
  const auto accumulated = [&](double value) {
    return reduction.dtype == HUDDLE_FLOAT64 ? value : static_cast<float>(value);
  };
  const huddle_dtype format = float_format(reduction, fold.from);
  double total = 0;
  for (std::size_t source = 0; source < fold.sources.size(); ++source) {
    double value = read_float(format, fold.sources[source] + index * element_bytes(format));
    if (reduction.op == HUDDLE_PREMUL_SUM && fold.from == Contents::kElements) {
      value = accumulated(value * accumulated(fold.scales[source]));
    }
    total = source == 0 ? value : accumulated(combine_floats(reduction.op, total, value));
  }
  if (reduction.op == HUDDLE_AVG && fold.to == Contents::kElements) {
    total = accumulated(total / reduction.ranks);
  }
  write_float(float_format(reduction, fold.to), total, result);
}

bool is_signed(huddle_dtype dtype) { return name(dtype).starts_with("int"); }

/// Keeps the low `bytes` of a number, and extends them to 128 bits as `dtype` would.
__uint128_t wrap(__uint128_t value, std::size_t bytes, huddle_dtype dtype) {
  const std::size_t spare = 128 - 8 * bytes;
  value <<= spare;
  return is_signed(dtype) ? static_cast<__int128_t>(value) >> spare : value >> spare;
}

__uint128_t combine_integers(huddle_op op, __uint128_t a, __uint128_t b) {
  const bool a_is_less = static_cast<__int128_t>(a) < static_cast<__int128_t>(b);
  switch (op) {
    case HUDDLE_PRODUCT:
      return a * b;
    case HUDDLE_MIN:
      return a_is_less ? a : b;
    case HUDDLE_MAX:
      return a_is_less ? b : a;
    case HUDDLE_BAND:
      return a & b;
    case HUDDLE_BOR:
      return a | b;
    case HUDDLE_BXOR:
      return a ^ b;
    default:
      return a + b;
  }
}

void fold_integer(const Fold& fold, std::size_t index, std::byte* result) {
  const Reduction& reduction = fold.reduction;
  const std::size_t bytes = width(reduction, fold.from);
  __uint128_t total = 0;
  for (std::size_t source = 0; source < fold.sources.size(); ++source) {
    __uint128_t value = 0;
    std::memcpy(&value, fold.sources[source] + index * bytes, bytes);
    value = reduction.dtype == HUDDLE_BOOL ? value != 0 : wrap(value, bytes, reduction.dtype);
    if (reduction.op == HUDDLE_PREMUL_SUM && fold.from == Contents::kElements) {
      value *= static_cast<std::int64_t>(fold.scales[source]);
    }
    total = source == 0 ? value : combine_integers(reduction.op, total, value);
  }
  if (reduction.dtype == HUDDLE_BOOL) total = total != 0;
  if (reduction.op == HUDDLE_AVG && fold.to == Contents::kElements) {
    total = wrap(total, width(reduction, Contents::kPartials), reduction.dtype);
    total = is_signed(reduction.dtype) ? static_cast<__int128_t>(total) / reduction.ranks
                                       : total / reduction.ranks;
  }
  write(total, result);
}

}  // namespace

huddle_dtype float_format(const Reduction& reduction, Contents form) {
  if (form == Contents::kElements || element_bytes(reduction.dtype) > 2) return reduction.dtype;
  if (reduction.op == HUDDLE_MIN || reduction.op == HUDDLE_MAX) return reduction.dtype;
  if (reduction.op == HUDDLE_AVG && reduction.dtype == HUDDLE_FLOAT16) return HUDDLE_FLOAT32;
  return reduction.wide_partials ? HUDDLE_FLOAT32 : reduction.dtype;
}

std::size_t width(const Reduction& reduction, Contents form) {
  if (is_floating(reduction.dtype)) return element_bytes(float_format(reduction, form));
  const std::size_t bytes = element_bytes(reduction.dtype);
  if (form == Contents::kElements || reduction.op != HUDDLE_AVG) return bytes;
  return bytes <= 2 ? 4 : 2 * bytes;
}

double read_float(huddle_dtype dtype, const std::byte* from) {
  if (dtype == HUDDLE_FLOAT16) return kFloat16.decode(read<std::uint16_t>(from));
  if (dtype == HUDDLE_BFLOAT16) return kBFloat16.decode(read<std::uint16_t>(from));
  return dtype == HUDDLE_FLOAT32 ? read<float>(from) : read<double>(from);
}

void write_float(huddle_dtype dtype, double value, std::byte* to) {
  if (dtype == HUDDLE_FLOAT16) return write(kFloat16.encode(value), to);
  if (dtype == HUDDLE_BFLOAT16) return write(kBFloat16.encode(value), to);
  if (dtype == HUDDLE_FLOAT32) {
    return std::isnan(value) ? write<std::uint32_t>(0x7fc00000, to)
                             : write(static_cast<float>(value), to);
  }
  return std::isnan(value) ? write<std::uint64_t>(0x7ff8000000000000, to) : write(value, to);
}

void run(const Fold& fold, std::size_t begin, std::size_t end) {
  const std::size_t bytes = width(fold.reduction, fold.to);
  const auto fold_element = is_floating(fold.reduction.dtype) ? fold_float : fold_integer;
  for (std::size_t index = begin; index < end; ++index) {
    std::byte result[sizeof(__uint128_t)];
    fold_element(fold, index, result);
    for (std::byte* destination : fold.destinations) {
      std::memcpy(destination + index * bytes, result, bytes);
    }
  }
}

}  // namespace huddle::kernels::reference
