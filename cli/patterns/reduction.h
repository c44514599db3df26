#pragma once

#include <huddle/types.h>

#include "cli/patterns/pattern.h"

namespace huddle::cli {

/// Inputs for a reduction, and its expected result, computed without Huddle's kernels.
///
/// Every partial result is exact, so the result has the same bits in any order of reduction. Where
/// many ranks would make it inexact, or would hide one another as in a MAX, only a few contribute
/// to each element and the rest give the op's identity. The contributors change from element to
/// element, so the loss of any rank's input is detected.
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
