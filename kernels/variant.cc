// The CPU's reduction loops. The build compiles this file once for each instruction set. It passes
// the name of the entry point in HUDDLE_VARIANT_ENTRY, and the size of a vector register in
// HUDDLE_VECTOR_BYTES.
#include "kernels/variant.h"

#include <cstddef>
#include <cstring>
#include <type_traits>

#include "kernels/element.h"
#include "kernels/select.h"
#include "kernels/simd.h"

namespace huddle::kernels {
namespace {

/// How many registers a sum processes at once. The pragmas below repeat the number, since GCC wants
/// a literal.
constexpr int kUnroll = 4;
constexpr std::size_t kCacheLine = 64;
/// The CPU's own prefetcher stops at the end of each 4 KiB page.
constexpr std::size_t kPrefetchDistance = 1024;

template <class In, class Operation, class Out>
class Loop {
 public:
  [[gnu::noinline]] static void run(const KernelArgs& shared) {
    // Work on a copy. Stores through byte pointers could alias the original, which would force the
    // compiler to reread it.
    const KernelArgs args = shared;
    std::size_t at = args.begin;
    // Integer AVG is bound by its division, for which there is no vector instruction.
    if constexpr (!kIsIntegerAverage) {
      using Width = Simd<HUDDLE_VECTOR_BYTES / sizeof(Value)>;
      if constexpr (kIsSum) {
        const bool pair = args.source_count == 2 && args.scales == nullptr;
        if (pair && args.destination_count == 1) at = fold_pair<Width, 1>(args);
        if (pair && args.destination_count == 2) at = fold_pair<Width, 2>(args);
        at = fold_blocks<Width, kUnroll>(args, at);
      }
      at = fold_blocks<Width, 1>(args, at);
    }
    fold_blocks<Scalar, 1>(args, at);
  }

 private:
  using Value = typename In::Value;

  static constexpr bool kIsSum = std::is_same_v<Operation, Add>;
  static constexpr bool kIsIntegerAverage = std::is_same_v<Operation, AddExactly>;

  /// The most common case: two sources, and one or two destinations. With the counts constant, the
  /// loops over buffers vanish and the pointers stay in registers.
  template <class Width, std::size_t kDestinations>
  [[gnu::always_inline]] static std::size_t fold_pair(const KernelArgs& args) {
    const std::byte* const sources[] = {args.sources[0], args.sources[1]};
    std::byte* const destinations[] = {args.destinations[0], args.destinations[kDestinations - 1]};
    KernelArgs pair = args;
    pair.scales = nullptr;
    pair.sources = sources;
    pair.source_count = 2;
    pair.destinations = destinations;
    pair.destination_count = kDestinations;
    return fold_blocks<Width, kUnroll>(pair, args.begin);
  }

  /// Folds as many whole blocks of kRegisters registers as fit, and returns where it stopped. A
  /// block is read from every source before it is written anywhere, which makes in-place folds
  /// safe.
  template <class Width, int kRegisters>
  [[gnu::always_inline]] static std::size_t fold_blocks(const KernelArgs& args, std::size_t at) {
    constexpr std::size_t kBlock = kRegisters * Width::kCount;
    for (; at + kBlock <= args.end; at += kBlock) {
      Pack<Value, Width> totals[kRegisters];
      load<Width>(args, 0, at, totals);
      for (std::size_t source = 1; source < args.source_count; ++source) {
        Pack<Value, Width> values[kRegisters];
        load<Width>(args, source, at, values);
#pragma GCC unroll 4
        for (int i = 0; i < kRegisters; ++i) {
          totals[i] = Operation::template combine<Value, Width>(totals[i], values[i]);
        }
      }
      store<Width>(args, at, totals);
    }
    return at;
  }

  template <class Width, int kRegisters>
  [[gnu::always_inline]] static void load(const KernelArgs& args, std::size_t source,
                                          std::size_t at,
                                          Pack<Value, Width> (&values)[kRegisters]) {
    const std::byte* from = args.sources[source] + at * sizeof(typename In::Stored);
    if constexpr (Width::kCount > 1) prefetch<kRegisters * Width::kCount>(from);
#pragma GCC unroll 4
    for (int i = 0; i < kRegisters; ++i) {
      Pack<typename In::Stored, Width> stored;
      std::memcpy(&stored, from + i * sizeof(stored), sizeof(stored));
      values[i] = In::template load<Width>(stored);
    }
    if constexpr (kIsSum) {
      if (args.scales == nullptr) return;
#pragma GCC unroll 4
      for (auto& value : values) value = scaled<Value, Width>(value, args.scales[source]);
    }
  }

  /// A prefetch never faults, so it may pass the end of the buffer.
  template <std::size_t kElements>
  [[gnu::always_inline]] static void prefetch(const std::byte* block) {
#pragma GCC unroll 4
    for (std::size_t i = 0; i < kElements * sizeof(typename In::Stored); i += kCacheLine) {
      __builtin_prefetch(block + kPrefetchDistance + i);
    }
  }

  template <class Width, int kRegisters>
  [[gnu::always_inline]] static void store(const KernelArgs& args, std::size_t at,
                                           Pack<Value, Width> (&totals)[kRegisters]) {
    if constexpr (kMayDivide<Operation, Value>) {
      if (args.divisor > 1) {
#pragma GCC unroll 4
        for (auto& total : totals) total = divided<Value, Width>(total, args.divisor);
      }
    }
    Pack<typename Out::Stored, Width> results[kRegisters];
#pragma GCC unroll 4
    for (int i = 0; i < kRegisters; ++i) results[i] = Out::template store<Width>(totals[i]);

    for (std::size_t destination = 0; destination < args.destination_count; ++destination) {
      std::byte* to = args.destinations[destination] + at * sizeof(typename Out::Stored);
#pragma GCC unroll 4
      for (int i = 0; i < kRegisters; ++i) {
        const auto result = results[i];
        std::memcpy(to + i * sizeof(result), &result, sizeof(result));
      }
    }
  }
};

}  // namespace

void HUDDLE_VARIANT_ENTRY(const KernelArgs& args) { Select<Loop>::run(args); }

}  // namespace huddle::kernels
