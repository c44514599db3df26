#include "cli/patterns/reduction.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "kernels/types.h"

namespace huddle::cli {
namespace {

using Word = std::uint64_t;

constexpr int kLargestScale = 3;

Word noise(std::size_t index, int rank) {
  Word word = (Word{index} << 32 | static_cast<std::uint32_t>(rank)) + 1;
  for (int round = 0; round < 3; ++round) {
    word *= 0x9e3779b97f4a7c15;  // 2^64 over the golden ratio.
    word ^= word >> 29;
  }
  return word;
}

/// Whether `rank` is one of the `most` ranks that take part in element `index`.
bool takes_part(std::size_t index, int rank, int ranks, std::int64_t most) {
  return static_cast<std::int64_t>((index + rank) % ranks) < most;
}

/// The bits of the 16-bit float nearest to `value`, which must be in its range.
Word to_16_bits(float value, int fraction_bits) {
  const int lowest_exponent = 2 - (1 << (14 - fraction_bits));
  const int exponent = std::max(std::ilogb(value), lowest_exponent);
  const auto significand = std::lrint(std::ldexp(std::fabs(value), fraction_bits - exponent));
  // A normal number's leading one carries into the exponent field.
  const Word magnitude = (static_cast<Word>(exponent - lowest_exponent) << fraction_bits) +
                         static_cast<Word>(significand);
  return std::signbit(value) ? magnitude | 0x8000 : magnitude;
}

/// Floats are computed as doubles.
struct Floats : Reduction {
  double value(std::size_t index, int rank) const {
    const Word random = noise(index, rank);
    const double sign = random >> 63 != 0 ? -1 : 1;
    const auto up_to = [&](std::int64_t most) { return static_cast<double>(1 + random % most); };
    const std::int64_t limit = exact_up_to();
    if (op == HUDDLE_PRODUCT) {
      // A product of four of these needs at most 7 bits of significand.
      constexpr std::array kFactors{0.5, 1.5, 2.0, 3.0};
      return takes_part(index, rank, ranks, 4) ? sign * kFactors[random % kFactors.size()] : 1;
    }
    if (op == HUDDLE_MIN || op == HUDDLE_MAX) {
      if (takes_part(index, rank, ranks, 2)) return sign * up_to(limit - 1);
      return static_cast<double>(op == HUDDLE_MIN ? limit : -limit);
    }
    const std::int64_t contributors = std::min<std::int64_t>(ranks, limit / 16);
    const std::int64_t largest =
        limit / contributors / (op == HUDDLE_PREMUL_SUM ? kLargestScale : 1);
    return takes_part(index, rank, ranks, contributors) ? sign * up_to(largest) : 0;
  }

  double combine(double left, double right) const {
    if (op == HUDDLE_PRODUCT) return left * right;
    if (op == HUDDLE_MIN) return std::min(left, right);
    if (op == HUDDLE_MAX) return std::max(left, right);
    return left + right;
  }

  Word encode(double number) const {
    if (dtype == HUDDLE_FLOAT64) return std::bit_cast<Word>(number);
    const auto single = static_cast<float>(number);
    if (dtype == HUDDLE_FLOAT32) return std::bit_cast<std::uint32_t>(single);
    return to_16_bits(single, dtype == HUDDLE_FLOAT16 ? 10 : 7);
  }

  /// The dtype represents every whole number up to this exactly.
  std::int64_t exact_up_to() const {
    if (dtype == HUDDLE_BFLOAT16) return 1 << 8;
    if (dtype == HUDDLE_FLOAT16) return 1 << 11;
    return std::int64_t{1} << (dtype == HUDDLE_FLOAT32 ? 24 : 53);
  }
};

/// Integers are computed in 128 bits, and bool as an unsigned integer of one bit.
struct Integers : Reduction {
  using Wide = __int128;

  Wide value(std::size_t index, int rank) const {
    const bool is_signed = dtype == HUDDLE_INT8 || dtype == HUDDLE_INT16 || dtype == HUDDLE_INT32 ||
                           dtype == HUDDLE_INT64;
    const Wide values = Wide{1} << (dtype == HUDDLE_BOOL ? 1 : 8 * kernels::element_bytes(dtype));
    const Wide lowest = is_signed ? -values / 2 : 0;
    const Wide random = lowest + noise(index, rank) % values;
    const bool in = takes_part(index, rank, ranks, 2);
    switch (effective_op()) {
      case HUDDLE_PRODUCT:
        return random | 1;  // Even factors would soon wrap to zero.
      case HUDDLE_MIN:
        return in ? random : lowest + values - 1;
      case HUDDLE_MAX:
        return in ? random : lowest;
      case HUDDLE_BAND:
        return in ? random : values - 1;
      case HUDDLE_BOR:
        return in ? random : 0;
      default:
        return random;
    }
  }

  Wide combine(Wide left, Wide right) const {
    switch (effective_op()) {
      case HUDDLE_PRODUCT:
        return Wide{encode(left) * encode(right)};
      case HUDDLE_MIN:
        return std::min(left, right);
      case HUDDLE_MAX:
        return std::max(left, right);
      case HUDDLE_BAND:
        return left & right;
      case HUDDLE_BOR:
        return left | right;
      case HUDDLE_BXOR:
        return left ^ right;
      default:
        return left + right;
    }
  }

  static Word encode(Wide number) { return static_cast<Word>(number); }

  huddle_op effective_op() const {
    if (dtype == HUDDLE_BOOL && op == HUDDLE_SUM) return HUDDLE_BOR;
    if (dtype == HUDDLE_BOOL && op == HUDDLE_PRODUCT) return HUDDLE_BAND;
    return op;
  }
};

template <class Numbers>
auto fold(const Numbers& numbers, std::size_t index) {
  const auto term = [&](int rank) {
    const int factor = numbers.op == HUDDLE_PREMUL_SUM ? Reduction::scale(rank) : 1;
    return numbers.value(index, rank) * factor;
  };
  auto total = term(0);
  for (int rank = 1; rank < numbers.ranks; ++rank) total = numbers.combine(total, term(rank));
  return numbers.op == HUDDLE_AVG ? total / numbers.ranks : total;
}

template <class Element>
Pattern tabulate(const Reduction& reduction, const Element& element) {
  std::vector<Word> words(Pattern::kPeriod);
  const auto fill = [&](const auto& numbers) {
    for (std::size_t index = 0; index < words.size(); ++index) {
      words[index] = numbers.encode(element(numbers, index));
    }
  };
  if (kernels::is_floating(reduction.dtype)) {
    fill(Floats{reduction});
  } else {
    fill(Integers{reduction});
  }
  return {words, kernels::element_bytes(reduction.dtype)};
}

}  // namespace

Pattern Reduction::input(int rank) const {
  return tabulate(
      *this, [rank](const auto& numbers, std::size_t index) { return numbers.value(index, rank); });
}

Pattern Reduction::result() const {
  return tabulate(*this,
                  [](const auto& numbers, std::size_t index) { return fold(numbers, index); });
}

}  // namespace huddle::cli
