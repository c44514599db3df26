// The boundary between ordinary code and code that is compiled for one instruction set.
//
// The linker keeps one copy of each inline function and template, so a copy compiled for AVX-512
// could end up serving a CPU without it. A variant therefore exports its entry point and nothing
// else: its headers use unnamed namespaces, and it calls nothing inline from the standard library.
#pragma once

#include <cstddef>
#include <cstdint>

#include <huddle/types.h>

namespace huddle::kernels {

struct Fold;

/// The arguments of a loop: one range of a Fold, with its formats worked out and without
/// standard-library types.
struct KernelArgs {
  huddle_dtype dtype;
  huddle_op op;
  /// Whether the buffers hold partials that are wider than the dtype.
  bool wide_sources;
  bool wide_destinations;
  /// It is 1 unless this fold finishes an AVG.
  std::uint32_t divisor;
  /// It is null unless this fold scales the inputs of a PREMUL_SUM.
  const double* scales;
  const std::byte* const* sources;
  std::size_t source_count;
  std::byte* const* destinations;
  std::size_t destination_count;
  std::size_t begin;
  std::size_t end;
};

using VariantEntry = void(const KernelArgs& args);

VariantEntry fold_portable;
VariantEntry fold_avx2;
VariantEntry fold_avx512;

KernelArgs args_of(const Fold& fold, std::size_t begin, std::size_t end);

/// Folds elements [begin, end) with one variant.
void run_variant(VariantEntry& entry, const Fold& fold, std::size_t begin, std::size_t end);

}  // namespace huddle::kernels
