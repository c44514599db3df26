// The loops. The build compiles this file once for each instruction set, and names the result in
// HUDDLE_VARIANT_ENTRY and the size of its registers in HUDDLE_VECTOR_BYTES.
#include "kernels/variant.h"

#include <cstddef>
#include <cstring>
#include <type_traits>

#include "kernels/element.h"
#include "kernels/select.h"
#include "kernels/vector_lanes.h"

namespace huddle::kernels {
namespace {

template <class In, class Operation, class Out>
class Loop {
 public:
  [[gnu::noinline]] static void run(const Pass& shared) {
    // Stores through byte pointers could alias the original, and would force it to be reread.
    const Pass pass = shared;
    std::size_t at = pass.begin;
    // Integer AVG is bound by its division, for which there is no vector instruction.
    if constexpr (!kIsIntegerAverage) {
      using Lanes = VectorLanes<HUDDLE_VECTOR_BYTES / sizeof(Value)>;
      if constexpr (kIsSum) at = fold_blocks<Lanes, 4>(pass, at);
      at = fold_blocks<Lanes, 1>(pass, at);
    }
    fold_blocks<OneLane, 1>(pass, at);
  }

 private:
  using Value = typename In::Value;

  static constexpr bool kIsSum = std::is_same_v<Operation, Add>;
  static constexpr bool kIsIntegerAverage = std::is_same_v<Operation, AddExactly>;
  static constexpr bool kMayDivide =
      kIsIntegerAverage || (kIsSum && std::is_floating_point_v<Value>);

  /// Folds as many whole blocks of kRegisters registers as fit, and returns where it stopped. A
  /// block is read from every source before it is written anywhere, which makes in-place folds
  /// safe.
  template <class Lanes, int kRegisters>
  [[gnu::always_inline]] static std::size_t fold_blocks(const Pass& pass, std::size_t at) {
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
  [[gnu::always_inline]] static void load(const Pass& pass, std::size_t source, std::size_t at,
                                          Each<Value, Lanes> (&values)[kRegisters]) {
    const std::byte* from = pass.sources[source] + at * sizeof(typename In::Stored);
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

  template <class Lanes, int kRegisters>
  [[gnu::always_inline]] static void store(const Pass& pass, std::size_t at,
                                           Each<Value, Lanes> (&totals)[kRegisters]) {
    if constexpr (kMayDivide) {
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

void HUDDLE_VARIANT_ENTRY(const Pass& pass) { Select<Loop>::run(pass); }

}  // namespace huddle::kernels
