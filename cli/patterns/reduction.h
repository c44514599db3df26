#pragma once

#include <huddle/types.h>

#include "cli/patterns/pattern.h"

namespace huddle::cli {

/// Inputs for a reduction, and its answer, worked out without Huddle's kernels.
///
/// Every partial result is exact, so the answer has the same bits in any order of folding. Where
/// many ranks would make it inexact, or would hide one another as in a MAX, only a few take part
/// in each element and the rest give the op's identity. Which few changes from element to element,
/// so the loss of any rank shows.
struct Reduction {
  huddle_dtype dtype;
  huddle_op op;
  int ranks;

  Pattern input(int rank) const;
  Pattern result() const;
  /// The rank's factor under HUDDLE_PREMUL_SUM.
  static int scale(int rank) { return 2 + rank % 2; }
};

}  // namespace huddle::cli
