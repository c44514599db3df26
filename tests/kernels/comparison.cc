#include "tests/kernels/comparison.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <functional>
#include <limits>
#include <random>
#include <sstream>
#include <vector>

#include "kernels/types.h"
#include "tests/kernels/reference.h"

namespace huddle::kernels {
namespace {

using Bytes = std::vector<std::byte>;
using Run = std::function<void(const Fold& fold, std::size_t begin, std::size_t end)>;
using Random = std::mt19937_64;

constexpr std::size_t kGuardBytes = 80;
constexpr std::size_t kPatterns = 1 << 16;

struct Shape {
  std::size_t sources;
  std::size_t destinations;
  std::size_t begin;
  std::size_t end;
  /// If set, the first sources are also the destinations, provided that their widths are equal.
  bool in_place = false;
};

/// One fold, with all its buffers in one block of memory, unaligned and between guard bytes.
class Trial {
 public:
  Trial(const Reduction& reduction, Contents from, Contents to, const Shape& shape)
      : fold_{.reduction = reduction, .from = from, .to = to},
        shape_(shape),
        source_width_(reference::width(reduction, from)),
        destination_width_(reference::width(reduction, to)),
        scales_(shape.sources, 1) {
    const bool in_place = shape.in_place && source_width_ == destination_width_;
    for (std::size_t i = 0; i < shape.sources; ++i) sources_.push_back(add_buffer(source_width_));
    for (std::size_t i = 0; i < shape.destinations; ++i) {
      destinations_.push_back(in_place && i < shape.sources ? sources_[i]
                                                            : add_buffer(destination_width_));
    }
  }

  std::byte* element(std::size_t source, std::size_t index) {
    return &memory_[sources_[source] + index * source_width_];
  }
  double& scale(std::size_t source) { return scales_[source]; }

  std::string compare(const Run& run) const {
    const Bytes expected = memory_after(reference::run);
    const Bytes actual = memory_after(run);
    if (std::memcmp(expected.data(), actual.data(), expected.size()) == 0) return "";
    const auto [wanted, got] = std::mismatch(expected.begin(), expected.end(), actual.begin());
    const Reduction& reduction = fold_.reduction;
    std::ostringstream text;
    text << name(reduction.op) << " of " << name(reduction.dtype)
         << (reduction.wide_partials ? " with wide partials, " : ", ") << shape_.sources << " x "
         << form_name(fold_.from) << " to " << shape_.destinations << " x " << form_name(fold_.to)
         << ", elements " << shape_.begin << " to " << shape_.end << ": byte "
         << wanted - expected.begin() - static_cast<std::ptrdiff_t>(destinations_[0])
         << " of the first destination is " << static_cast<int>(*got) << ", not "
         << static_cast<int>(*wanted);
    return text.str();
  }

 private:
  static const char* form_name(Contents form) {
    return form == Contents::kElements ? "elements" : "partials";
  }

  std::size_t add_buffer(std::size_t width) {
    const std::size_t offset = memory_.size() + kGuardBytes + 1;
    memory_.resize(offset + shape_.end * width + kGuardBytes, std::byte{0xa5});
    return offset;
  }

  Bytes memory_after(const Run& run) const {
    Bytes memory = memory_;
    std::vector<const std::byte*> sources(sources_.size());
    std::vector<std::byte*> destinations(destinations_.size());
    const auto address = [&](std::size_t offset) { return &memory[offset]; };
    std::transform(sources_.begin(), sources_.end(), sources.begin(), address);
    std::transform(destinations_.begin(), destinations_.end(), destinations.begin(), address);
    Fold fold = fold_;
    fold.sources = sources;
    fold.scales = scales_;
    fold.destinations = destinations;
    run(fold, shape_.begin, shape_.end);
    return memory;
  }

  Fold fold_;
  Shape shape_;
  std::size_t source_width_;
  std::size_t destination_width_;
  std::vector<double> scales_;
  Bytes memory_;
  /// Offsets into memory_.
  std::vector<std::size_t> sources_;
  std::vector<std::size_t> destinations_;
};

template <class T, std::size_t kSize>
T pick(const T (&choices)[kSize], Random& random) {
  return choices[random() % kSize];
}

double special_float(Random& random) {
  using Double = std::numeric_limits<double>;
  using Float = std::numeric_limits<float>;
  // clang-format off
  static constexpr double kMagnitudes[] = {
      0, 0, 1, Double::infinity(), Double::quiet_NaN(),
      0x1p-24, 0x1p-14, 65504,                                // float16's limits
      0x1p-133, 0x1.fep127,                                   // bfloat16's
      Float::denorm_min(), Float::min(), Float::max(),
      Double::denorm_min(), Double::min(), Double::max()};
  // clang-format on
  return pick(kMagnitudes, random) * (random() % 2 == 0 ? 1 : -1);
}

/// Gives a float of a magnitude at which sums have to round and long products stay finite.
double ordinary_float(Random& random) {
  return std::ldexp(static_cast<double>(static_cast<std::int64_t>(random())), -63) * 2.7;
}

/// Writes a random element. All sources get the same kind of value at one index, because otherwise
/// a few hundred sources would make every float result NaN and every bool result the same.
void fill_element(const Reduction& reduction, Contents form, std::size_t index, Random& random,
                  std::byte* to) {
  const std::size_t width = reference::width(reduction, form);
  const std::size_t kind = index % 5;
  __uint128_t bits = random();
  bits = bits << 64 | random();
  if (is_floating(reduction.dtype) && kind > 0) {
    const double value = kind == 1 ? special_float(random) : ordinary_float(random);
    return reference::write_float(reference::float_format(reduction, form), value, to);
  }
  const __uint128_t top_bit = __uint128_t{1} << (8 * width - 1);
  if (kind == 1) bits = pick({top_bit, top_bit - 1, ~__uint128_t{0}, __uint128_t{0}}, random);
  if (kind == 2) bits |= 1;
  if (kind == 3) bits = bits % 256 < 200 ? 0 : bits;
  std::memcpy(to, &bits, width);
}

double random_scale(huddle_dtype dtype, Random& random) {
  if (!is_floating(dtype)) return pick({-0x1p63, -70001.0, -1.0, 0.0, 3.0, 0x1p53 - 1}, random);
  return random() % 16 == 0 ? special_float(random) : ordinary_float(random);
}

Trial random_trial(const Reduction& reduction, Contents from, Contents to, const Shape& shape,
                   Random& random) {
  Trial trial(reduction, from, to, shape);
  for (std::size_t source = 0; source < shape.sources; ++source) {
    trial.scale(source) = random_scale(reduction.dtype, random);
    for (std::size_t index = 0; index < shape.end; ++index) {
      fill_element(reduction, from, index, random, trial.element(source, index));
    }
  }
  return trial;
}

std::string compare_shapes(const Variant& variant, Reduction reduction, Contents from, Contents to,
                           Random& random) {
  // The widest loop takes 256 bytes at a time, then 64, then one element.
  const std::size_t block = 256 / element_bytes(reduction.dtype);
  const std::size_t every_loop = block + block / 4 + 3;
  const Shape shapes[] = {{1, 1, 0, every_loop},
                          {2, 2, 0, 0},
                          {2, 2, 0, 2, true},
                          {2, 2, 0, 2 * block, true},
                          {2, 2, 5, 4 * block + every_loop, true},
                          {2, 1, 0, block - 1, true},
                          {3, 5, 1, 1 + random() % (2 * block)},
                          {8, 8, 0, every_loop, true},
                          {260, 300, 0, from == to ? every_loop : 3, true}};
  for (const Shape& shape : shapes) {
    reduction.ranks = pick({1, 2, 3, 7, 1000, 65535, 65536}, random);
    std::string difference = random_trial(reduction, from, to, shape, random).compare(variant.run);
    if (!difference.empty()) return difference;
  }
  return "";
}

std::vector<Reduction> every_reduction() {
  std::vector<Reduction> reductions;
  for (const huddle_dtype dtype : reducible_dtypes()) {
    for (int op = HUDDLE_SUM; op <= HUDDLE_BXOR; ++op) {
      for (const bool wide_partials : {false, true}) {
        const Reduction reduction{dtype, static_cast<huddle_op>(op), 3, wide_partials};
        if (is_defined(reduction.op, reduction.dtype)) reductions.push_back(reduction);
      }
    }
  }
  return reductions;
}

#if defined(__x86_64__)
constexpr unsigned kFlushToZero = 0x8040;
constexpr unsigned kRoundUpward = 0x4000;
unsigned float_controls() { return __builtin_ia32_stmxcsr() & ~0x3fU; }
void set_float_controls(unsigned controls) { __builtin_ia32_ldmxcsr(controls); }
#else
constexpr unsigned kFlushToZero = 1 << 24;
constexpr unsigned kRoundUpward = 1 << 22;
unsigned float_controls() {
  std::uint64_t controls = 0;
  asm volatile("mrs %0, fpcr" : "=r"(controls));
  return controls;
}
void set_float_controls(std::uint64_t controls) { asm volatile("msr fpcr, %0" : : "r"(controls)); }
#endif

}  // namespace

std::string compare_every_reduction(const Variant& variant) {
  Random random;
  for (const Reduction& reduction : every_reduction()) {
    for (const Contents from : {Contents::kElements, Contents::kPartials}) {
      for (const Contents to : {Contents::kElements, Contents::kPartials}) {
        std::string difference = compare_shapes(variant, reduction, from, to, random);
        if (!difference.empty()) return difference;
      }
    }
  }
  return "";
}

std::string compare_every_16_bit_float(const Variant& variant) {
  for (const Reduction& reduction : every_reduction()) {
    if (!is_floating(reduction.dtype) || element_bytes(reduction.dtype) != 2) continue;
    for (const std::size_t sources : {1, 2}) {
      const Contents to = reduction.wide_partials ? Contents::kPartials : Contents::kElements;
      Trial trial(reduction, Contents::kElements, to, {sources, 1, 0, kPatterns});
      for (std::size_t source = 0; source < sources; ++source) {
        for (std::size_t index = 0; index < kPatterns; ++index) {
          // An odd multiplier shuffles the patterns.
          const auto pattern = static_cast<std::uint16_t>(source == 0 ? index : index * 40503);
          std::memcpy(trial.element(source, index), &pattern, sizeof(pattern));
        }
      }
      std::string difference = trial.compare(variant.run);
      if (!difference.empty()) return difference;
    }
  }
  return "";
}

std::string compare_every_rounding_boundary(const Variant& variant) {
  // Every midpoint, in either format, is a float32 whose low 12 bits are zero.
  constexpr std::uint32_t kCandidates = 1 << 20;
  for (const huddle_dtype dtype : {HUDDLE_FLOAT16, HUDDLE_BFLOAT16}) {
    for (const int step : {-1, 0, 1}) {
      Trial trial({.dtype = dtype, .wide_partials = true}, Contents::kPartials, Contents::kElements,
                  {1, 1, 0, kCandidates});
      for (std::uint32_t index = 0; index < kCandidates; ++index) {
        const std::uint32_t bits = (index << 12) + step;
        std::memcpy(trial.element(0, index), &bits, sizeof(bits));
      }
      std::string difference = trial.compare(variant.run);
      if (!difference.empty()) return difference;
    }
  }
  return "";
}

std::string compare_in_another_float_mode(const Variant& variant) {
  bool mode_survived = false;
  const auto run_in_mode = [&](const Fold& fold, std::size_t begin, std::size_t end) {
    const unsigned usual = float_controls();
    const unsigned unusual = usual | kFlushToZero | kRoundUpward;
    set_float_controls(unusual);
    variant.run(fold, begin, end);
    mode_survived = float_controls() == unusual;
    set_float_controls(usual);
  };
  Random random;
  const Trial trial =
      random_trial({}, Contents::kElements, Contents::kElements, {2, 1, 0, 4001}, random);
  const std::string difference = trial.compare(run_in_mode);
  return mode_survived ? difference : "the fold changed the caller's floating-point mode";
}

}  // namespace huddle::kernels
