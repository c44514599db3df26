// The loops. The build compiles this file once for each instruction set, and names the result in
// HUDDLE_VARIANT_ENTRY and the size of its registers in HUDDLE_VECTOR_BYTES.
#include "kernels/variant.h"

#include <cstddef>
#include <cstring>
#include <type_traits>

#include "kernels/element.h"
#include "kernels/select.h"
#include "kernels/simd.h"

namespace huddle::kernels {
namespace {

/// Registers in a block of a sum. The pragmas below repeat the number, since GCC wants a literal.
constexpr int kUnroll = 4;
constexpr std::size_t kCacheLine = 64;
/// The CPU's own prefetcher stops at the end of each 4 KiB page.
constexpr std::size_t kPrefetchDistance = 1024;

template <class In, class Operation, class Out>
class Loop {
 public:
  [[gnu::noinline]] static void run(const KernelArgs& shared) {
    // Stores through byte pointers could alias the original, and would force it to be reread.
    const KernelArgs pass = shared;
    std::size_t at = pass.begin;
    // Integer AVG is bound by its division, for which there is no vector instruction.
    if constexpr (!kIsIntegerAverage) {
      using Lanes = VectorLanes<HUDDLE_VECTOR_BYTES / sizeof(Value)>;
      if constexpr (kIsSum) {
        const bool pair = pass.source_count == 2 && pass.scales == nullptr;
        if (pair && pass.destination_count == 1) at = fold_pair<Lanes, 1>(pass);
        if (pair && pass.destination_count == 2) at = fold_pair<Lanes, 2>(pass);
        at = fold_blocks<Lanes, kUnroll>(pass, at);
      }
      at = fold_blocks<Lanes, 1>(pass, at);
    }
    fold_blocks<OneLane, 1>(pass, at);
  }

 private:
  using Value = typename In::Value;

  static constexpr bool kIsSum = std::is_same_v<Operation, Add>;
  static constexpr bool kIsIntegerAverage = std::is_same_v<Operation, AddExactly>;

  /// The commonest shapes. With the counts constant, the loops over buffers vanish and the pointers
  /// stay in registers.
  template <class Lanes, std::size_t kDestinations>
  [[gnu::always_inline]] static std::size_t fold_pair(const KernelArgs& pass) {
    const std::byte* const sources[] = {pass.sources[0], pass.sources[1]};
    std::byte* const destinations[] = {pass.destinations[0], pass.destinations[kDestinations - 1]};
    KernelArgs pair = pass;
    pair.scales = nullptr;
    pair.sources = sources;
    pair.source_count = 2;
    pair.destinations = destinations;
    pair.destination_count = kDestinations;
    return fold_blocks<Lanes, kUnroll>(pair, pass.begin);
  }

  /// Folds as many whole blocks of kRegisters registers as fit, and returns where it stopped. A
  /// block is read from every source before it is written anywhere, which makes in-place folds
  /// safe.
  template <class Lanes, int kRegisters>
  [[gnu::always_inline]] static std::size_t fold_blocks(const KernelArgs& pass, std::size_t at) {
    constexpr std::size_t kBlock = kRegisters * Lanes::kCount;
    for (; at + kBlock <= pass.end; at += kBlock) {
      Each<Value, Lanes> totals[kRegisters];
      load<Lanes>(pass, 0, at, totals);
      for (std::size_t source = 1; source < pass.source_count; ++source) {
        Each<Value, Lanes> values[kRegisters];
        load<Lanes>(pass, source, at, values);
#pragma GCC unroll 4
        for (int i = 0; i < kRegisters; ++i) {
          totals[i] = Operation::template combine<Value, Lanes>(totals[i], values[i]);
        }
      }
      store<Lanes>(pass, at, totals);
    }
    return at;
  }

  template <class Lanes, int kRegisters>
  [[gnu::always_inline]] static void load(const KernelArgs& pass, std::size_t source,
                                          std::size_t at,
                                          Each<Value, Lanes> (&values)[kRegisters]) {
    const std::byte* from = pass.sources[source] + at * sizeof(typename In::Stored);
    if constexpr (Lanes::kCount > 1) prefetch<kRegisters * Lanes::kCount>(from);
#pragma GCC unroll 4
    for (int i = 0; i < kRegisters; ++i) {
      Each<typename In::Stored, Lanes> stored;
      std::memcpy(&stored, from + i * sizeof(stored), sizeof(stored));
      values[i] = In::template load<Lanes>(stored);
    }
    if constexpr (kIsSum) {
      if (pass.scales == nullptr) return;
#pragma GCC unroll 4
      for (auto& value : values) value = scaled<Value, Lanes>(value, pass.scales[source]);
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

  template <class Lanes, int kRegisters>
  [[gnu::always_inline]] static void store(const KernelArgs& pass, std::size_t at,
                                           Each<Value, Lanes> (&totals)[kRegisters]) {
    if constexpr (kMayDivide<Operation, Value>) {
      if (pass.divisor > 1) {
#pragma GCC unroll 4
        for (auto& total : totals) total = divided<Value, Lanes>(total, pass.divisor);
      }
    }
    Each<typename Out::Stored, Lanes> results[kRegisters];
#pragma GCC unroll 4
    for (int i = 0; i < kRegisters; ++i) results[i] = Out::template store<Lanes>(totals[i]);

    for (std::size_t destination = 0; destination < pass.destination_count; ++destination) {
      std::byte* to = pass.destinations[destination] + at * sizeof(typename Out::Stored);
#pragma GCC unroll 4
      for (int i = 0; i < kRegisters; ++i) {
        const auto result = results[i];
        std::memcpy(to + i * sizeof(result), &result, sizeof(result));
      }
    }
  }
};

}  // namespace

void HUDDLE_VARIANT_ENTRY(const KernelArgs& pass) { Select<Loop>::run(pass); }

}  // namespace huddle::kernels
