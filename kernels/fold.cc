#include "kernels/fold.h"

#include <algorithm>
#include <array>

#if defined(__x86_64__)
#include <cpuid.h>
#endif

#include "kernels/float_mode.h"
#include "kernels/types.h"
#include "kernels/variant.h"

namespace huddle::kernels {
namespace {

template <VariantEntry& kEntry>
void run_entry(const Fold& fold, std::size_t begin, std::size_t end) {
  run_variant(kEntry, fold, begin, end);
}

/// The fastest variant comes first. A CPU that can run one of them can run all that follow it.
constexpr std::array kVariants = {
#if defined(__x86_64__)
    Variant{"avx512", run_entry<fold_avx512>},
    Variant{"avx2", run_entry<fold_avx2>},
#endif
    Variant{"portable", run_entry<fold_portable>},
};

#if defined(__x86_64__)
/// Clang 14's __builtin_cpu_supports does not know F16C.
bool has_f16c() {
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  return __get_cpuid(1, &eax, &ebx, &ecx, &edx) != 0 && (ecx & bit_F16C) != 0;
}

std::size_t count_runnable_variants() {
  __builtin_cpu_init();
  if (!__builtin_cpu_supports("avx2") || !has_f16c()) return 1;
  const bool avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                      __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512dq");
  return avx512 ? 3 : 2;
}
#else
std::size_t count_runnable_variants() { return 1; }
#endif

bool partials_are_wide(const Reduction& reduction) {
  const bool keeps_float32 =
      reduction.wide_partials && reduction.op != HUDDLE_MIN && reduction.op != HUDDLE_MAX;
  switch (reduction.dtype) {
    case HUDDLE_FLOAT16:
      return keeps_float32 || reduction.op == HUDDLE_AVG;
    case HUDDLE_BFLOAT16:
      return keeps_float32;
    case HUDDLE_FLOAT32:
    case HUDDLE_FLOAT64:
      return false;
    default:
      return reduction.op == HUDDLE_AVG;
  }
}

}  // namespace

std::size_t partial_bytes(const Reduction& reduction) {
  const std::size_t bytes = element_bytes(reduction.dtype);
  return partials_are_wide(reduction) ? std::max<std::size_t>(4, 2 * bytes) : bytes;
}

bool inputs_are_partials(const Reduction& reduction) {
  return !partials_are_wide(reduction) && reduction.op != HUDDLE_PREMUL_SUM;
}

KernelArgs args_of(const Fold& fold, std::size_t begin, std::size_t end) {
  const Reduction& reduction = fold.reduction;
  const bool wide = partials_are_wide(reduction);
  const bool starts = fold.from == Contents::kElements;
  const bool finishes = fold.to == Contents::kElements;
  return {.dtype = reduction.dtype,
          .op = reduction.op,
          .wide_sources = wide && !starts,
          .wide_destinations = wide && !finishes,
          .divisor = reduction.op == HUDDLE_AVG && finishes ? reduction.ranks : 1,
          .scales = reduction.op == HUDDLE_PREMUL_SUM && starts ? fold.scales.data() : nullptr,
          .sources = fold.sources.data(),
          .source_count = fold.sources.size(),
          .destinations = fold.destinations.data(),
          .destination_count = fold.destinations.size(),
          .begin = begin,
          .end = end};
}

void run_variant(VariantEntry& entry, const Fold& fold, std::size_t begin, std::size_t end) {
  const DefaultFloatMode mode;
  entry(args_of(fold, begin, end));
}

std::span<const Variant> variants() {
  static const std::size_t runnable = count_runnable_variants();
  return std::span(kVariants).last(runnable);
}

void run(const Fold& fold, std::size_t begin, std::size_t end) {
  variants().front().run(fold, begin, end);
}

}  // namespace huddle::kernels
