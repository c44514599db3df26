// A fold is an element-wise reduction of any number of source buffers into any number of
// destination buffers, in one pass over memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include <huddle/types.h>

namespace huddle::kernels {

/// What a whole collective computes. `op` must be defined for `dtype`.
struct Reduction {
  huddle_dtype dtype = HUDDLE_FLOAT32;
  huddle_op op = HUDDLE_SUM;
  /// The number that AVG divides by, from 1 to 65,536.
  std::uint32_t ranks = 1;
  /// Whether partial sums and products of 16-bit floats are kept as float32.
  bool wide_partials = false;
};

/// What a buffer holds.
enum class Contents : std::uint8_t {
  /// Values of the dtype: a rank's input as a source, the finished result as a destination.
  kElements,
  /// Partials, which are reductions over some of the ranks. They are already scaled (for
  /// PREMUL_SUM), but not yet divided (for AVG). They have the dtype's own format, unless
  /// `wide_partials` applies or AVG needs room for the sum. AVG uses float32 for float16, 32 bits
  /// for 8- and 16-bit integers, and twice the width for wider integers.
  kPartials,
};

std::size_t partial_bytes(const Reduction& reduction);

/// Whether a rank's input can be read as partials unchanged: it has their format, and needs no
/// scaling.
bool inputs_are_partials(const Reduction& reduction);

/// destinations[d][i] = (sources[0][i] op sources[1][i]) op sources[2][i] ..., for every d.
///
/// 16-bit floats accumulate in float32 and round once, to nearest even. No multiply is fused with
/// an add, and every NaN that is written is the dtype's one quiet NaN, so the bits depend on
/// neither the variant nor how the range is split.
///
/// Pointers need no alignment. A destination may equal a source of the same element width, but no
/// two buffers overlap otherwise.
struct Fold {
  Reduction reduction;
  Contents from = Contents::kElements;
  Contents to = Contents::kElements;
  /// There must be at least one source.
  std::span<const std::byte* const> sources;
  /// One scale for each source, if PREMUL_SUM reads elements. Otherwise it is unused.
  std::span<const double> scales;
  std::span<std::byte* const> destinations;
};

/// One build of the kernels, for one instruction set.
struct Variant {
  std::string_view name;
  /// Folds elements [begin, end). Threads may fold disjoint ranges of one Fold at once.
  void (*run)(const Fold& fold, std::size_t begin, std::size_t end);
};

/// The variants that this CPU can run, fastest first. The last is "portable".
std::span<const Variant> variants();

/// Runs the fastest variant.
void run(const Fold& fold, std::size_t begin, std::size_t end);

}  // namespace huddle::kernels
